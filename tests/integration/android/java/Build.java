package android.os;

/** Stands in for the phone on a JVM, with values from system properties. */
public final class Build {
  public static final String UNKNOWN = "unknown";
  public static final String BOARD = System.getProperty("board", UNKNOWN);
  public static final String HARDWARE = System.getProperty("hardware", UNKNOWN);
  public static final String SOC_MODEL = System.getProperty("soc_model", UNKNOWN);
  public static final String SOC_MANUFACTURER = System.getProperty("soc_manufacturer", UNKNOWN);
  public static final String MANUFACTURER = System.getProperty("manufacturer", UNKNOWN);
  public static final String MODEL = System.getProperty("model", UNKNOWN);
  public static final String FINGERPRINT = System.getProperty("fingerprint", UNKNOWN);
  public static final String[] SUPPORTED_ABIS = {System.getProperty("abi", "arm64-v8a")};

  public static final class VERSION {
    public static final int SDK_INT = Integer.getInteger("sdk");
    public static final String RELEASE = System.getProperty("release", UNKNOWN);
  }
}
