package ortpolicy;

import java.io.DataInputStream;
import java.io.File;
import java.io.FileInputStream;
import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.util.HashMap;
import java.util.Map;

/**
 * The rules in force for one folder: the last good file that the app gave, or else the built-in ones.
 *
 * <p>An app with keys takes only signed files, and none older than one it has seen. An app without keys takes unsigned
 * files, but no provider option or config entry that it was not built with, since those can name a library to load.
 */
final class Updates {
  private static final int LARGEST = 256 * 1024;
  private static final boolean HAS_KEYS = Rules.KEYS.length > 0;
  private static final Map<File, Updates> BY_FOLDER = new HashMap<>();

  volatile Policy policy = Policy.BUILT_IN;
  volatile String problem;
  private final File inForce;
  /** The newest signed file. It is kept whole, so that it stops counting once its key is no longer trusted. */
  private final File newestFile;

  private SignedRules newest;

  private Updates(File folder) {
    // Unsigned files have no order. They are named after the built-in rules, so that a release with others drops them.
    inForce = new File(folder, "ort-policy-" + (HAS_KEYS ? "signed" : Policy.BUILT_IN.checksum) + ".rules");
    newestFile = new File(folder, "ort-policy-newest.rules");
    try {
      if (HAS_KEYS) {
        SignedRules saved = readSigned(inForce);
        newest = saved;
        policy = saved == null ? policy : understand(saved.rules);
      } else if (inForce.exists()) {
        policy = understand(read(inForce));
      }
    } catch (IOException failure) {
      problem = "the saved rules cannot be read: " + failure;
    } catch (RuntimeException refusal) {
      problem = reason(refusal);
    }
  }

  static synchronized Updates of(File folder) {
    return BY_FOLDER.computeIfAbsent(folder.getAbsoluteFile(), Updates::new);
  }

  synchronized boolean offer(String text, String installationId) {
    if (text == null) {
      policy = Policy.BUILT_IN;
      problem = !inForce.exists() || inForce.delete() ? null : "cannot delete " + inForce;
      return true;
    }
    try {
      Term.expect(text.length() <= LARGEST, "the rules are larger than 256 KiB");
      if (HAS_KEYS) {
        takeSigned(text, installationId);
      } else {
        takeUnsigned(text);
      }
      problem = null;
    } catch (IOException failure) {
      problem = "the rules hold only until the app ends, since they cannot be saved: " + failure;
    } catch (RuntimeException refusal) {
      problem = reason(refusal);
      return false;
    }
    return true;
  }

  private void takeUnsigned(String text) throws IOException {
    String repair = ". Export the app with --trust";
    Term.expect(!SignedRules.isSigned(text), "the rules are signed, and this app has no key" + repair);
    Policy offered = understand(text);
    for (String setting : offered.settings) {
      Term.expect(Policy.BUILT_IN.settings.contains(setting), "only signed rules may add the " + setting + repair);
    }
    policy = offered;
    save(inForce, text);
  }

  private void takeSigned(String text, String installationId) throws IOException {
    SignedRules offered = new SignedRules(text);
    SignedRules saved = readSigned(newestFile);
    if (saved != null && (newest == null || saved.sequence > newest.sequence)) {
      newest = saved;
    }
    long highest = newest == null ? Rules.SEQUENCE : newest.sequence;
    if (offered.sequence <= highest && (newest == null || !offered.signedText.equals(newest.signedText))) {
      // A server may go on sending the rules that are in force, which is no failure.
      Term.expect(
          offered.checksum.equals(policy.checksum),
          "the rules are older than this app's: their sequence " + offered.sequence + " is not above " + highest);
      return;
    }
    boolean isReached = offered.reaches(installationId);
    if (isReached) {
      policy = understand(offered.rules);
    }
    newest = offered;
    save(newestFile, text);
    if (isReached) {
      save(inForce, text);
    }
  }

  private static Policy understand(String text) {
    Policy offered = new Policy(text);
    for (String fact : offered.asked) {
      if (!Policy.BUILT_IN.readable.containsKey(fact) && !fact.matches("(label|model)\\..*")) {
        throw Term.unknown("the fact " + fact);
      }
    }
    return offered;
  }

  private static String reason(RuntimeException refusal) {
    boolean saysWhy = refusal instanceof IllegalArgumentException && refusal.getMessage() != null;
    return saysWhy ? refusal.getMessage() : "the rules are malformed";
  }

  /** Null where there is no such file, or a release of the app has brought newer rules or dropped its key. */
  private static SignedRules readSigned(File file) {
    try {
      SignedRules saved = new SignedRules(read(file));
      return saved.sequence > Rules.SEQUENCE ? saved : null;
    } catch (IOException | IllegalArgumentException absentOrUntrusted) {
      return null;
    }
  }

  private static String read(File file) throws IOException {
    byte[] data = new byte[(int) Math.min(file.length(), 3 * LARGEST)]; // a character takes up to 3 bytes
    try (DataInputStream in = new DataInputStream(new FileInputStream(file))) {
      in.readFully(data);
    }
    return new String(data, StandardCharsets.UTF_8);
  }

  private static void save(File file, String text) throws IOException {
    Memory.replace(file, text.getBytes(StandardCharsets.UTF_8));
  }
}
