import android.os.Build;
import android.os.Looper;
import android.view.ViewGroup;
import android.widget.TextView;
import com.example.app.MainActivity;
import com.example.policy.AndroidDevice;
import java.io.File;
import java.nio.file.Files;
import java.nio.file.Paths;
import org.junit.Test;
import org.junit.runner.RunWith;
import org.robolectric.Robolectric;
import org.robolectric.RobolectricTestRunner;
import org.robolectric.RuntimeEnvironment;
import org.robolectric.annotation.Config;
import org.robolectric.shadow.api.Shadow;
import org.robolectric.shadows.ShadowLog;
import org.robolectric.shadows.ShadowLooper;
import org.robolectric.util.ReflectionHelpers;

/** Drives the sample app on Android's own classes. It prints what it sees as `> NAME VALUE`, for Python to judge. */
@RunWith(RobolectricTestRunner.class)
@Config(manifest = Config.NONE, sdk = Config.ALL_SDKS)
public final class OnAndroid {
  @Test
  @SuppressWarnings("deprecation")
  public void run() throws Exception {
    android.app.Application app = RuntimeEnvironment.getApplication();
    app.getAssets().addAssetPath(System.getProperty("assets"));
    File rules = new File(app.getFilesDir(), "policy.rules");
    start("first");
    start("second");
    Files.write(rules.toPath(), Files.readAllBytes(Paths.get(System.getProperty("newer"))));
    start("updated");
    Files.write(rules.toPath(), Files.readAllBytes(Paths.get(System.getProperty("older"))));
    start("replayed");
    print("log", ShadowLog.getLogsForTag("model").toString());
    print("saved", String.join(" ", app.getNoBackupFilesDir().list()));
    for (String build : System.getProperty("builds").split(";")) {
      for (String field : build.split(",")) {
        ReflectionHelpers.setStaticField(Build.class, field.split("=")[0], field.split("=")[1]);
      }
      print("chip", new AndroidDevice().fact("soc.vendor") + " " + new AndroidDevice().fact("soc.model"));
    }
  }

  private static void start(String name) throws Exception {
    MainActivity activity = Robolectric.buildActivity(MainActivity.class).create().get();
    for (Thread thread : Thread.getAllStackTraces().keySet()) {
      if (thread.getName().equals("model")) {
        thread.join();
      }
    }
    Shadow.<ShadowLooper>extract(Looper.getMainLooper()).idle();
    ViewGroup content = activity.findViewById(android.R.id.content);
    print(name, ((TextView) content.getChildAt(0)).getText().toString());
    File report = new File(activity.getFilesDir(), "phone.report.json");
    print(name + "-report", new String(Files.readAllBytes(report.toPath())));
  }

  private static void print(String name, String value) {
    System.out.println("> " + name + " " + value.replace('\n', ' '));
  }
}
