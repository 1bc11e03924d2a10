package ortpolicy;

import ai.onnxruntime.OnnxTensor;
import ai.onnxruntime.OrtEnvironment;
import ai.onnxruntime.OrtException;
import ai.onnxruntime.OrtProvider;
import ai.onnxruntime.OrtSession;
import java.io.File;
import java.io.FileInputStream;
import java.io.IOException;
import java.io.InputStream;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.stream.Collectors;
import java.util.zip.CRC32;

/** Runs one model as the exported policy says. Use each folder from one process. */
public final class OrtPolicy {
  private static final Policy POLICY = Rules.load();
  private static final Object TUNING = new Object();
  private static final Object OPENING = new Object();
  private static final long A_DAY = 24 * 3600 * 1000;

  final boolean hasExportedModel;
  private final OrtEnvironment environment = OrtEnvironment.getEnvironment();
  private final String path;
  private final byte[] bytes;
  private final Device device;
  private final Policy.Plan plan;
  private final Memory memory;
  /** Kept for good, since a session may use its options for as long as it lives. */
  private final Map<String, OrtSession.SessionOptions> served = new HashMap<>();

  private volatile String candidate;

  /** The folder keeps the choice. Give one that is not backed up, such as noBackupFilesDir. */
  public OrtPolicy(byte[] model, File folder, Device device) {
    this(null, model, checksum(model), folder, device);
  }

  public OrtPolicy(File model, File folder, Device device) throws IOException {
    this(model.getPath(), null, checksum(model), folder, device);
  }

  private OrtPolicy(String path, byte[] bytes, String checksum, File folder, Device given) {
    this.path = path;
    this.bytes = bytes;
    hasExportedModel = checksum.equals(POLICY.model);
    Map<String, String> known = hasExportedModel ? new HashMap<>(POLICY.modelFacts) : new HashMap<>();
    known.put("ort.version", environment.getVersion());
    known.put("ort.providers", installedProviders());
    device =
        name -> {
          String value = given.fact(name);
          return value != null ? value : known.get(name);
        };
    plan = POLICY.plan(device);
    String build = device.fact("ort.version") + "\n" + device.fact("android.fingerprint");
    memory = new Memory(folder, checksum + "\n" + POLICY.digest + "\n" + build + "\n" + getRule() + getCandidates());
  }

  /** The id of the rule that matches, or null. */
  public String getRule() {
    return plan.rule.id;
  }

  /** The candidates left to try on this device, in order. */
  public List<String> getCandidates() {
    return plan.candidates.stream().map(each -> each.name).collect(Collectors.toList());
  }

  /** What the last open() ran on, or null before it. */
  public String getCandidate() {
    return candidate;
  }

  public boolean needsTuning() {
    return plan.rule.measures && isDue(saved());
  }

  /** The saved choice, or else the CPU. It runs no trial, and does not wait for one. */
  public OrtSession open() throws OrtException {
    synchronized (OPENING) {
      List<Trial> trials = plan.rule.measures ? saved() : null;
      List<String> causes = new ArrayList<>();
      for (Candidate each : plan.candidates) {
        if (!plan.rule.measures || (trials != null && each.name.equals(winner(trials)))) {
          try {
            return each.name.equals(Policy.CPU) ? serve(each) : serveMarked(each);
          } catch (OrtException | IOException | Trial.Rejected failure) {
            causes.add(each.name + ": " + failure.getMessage());
            memory.discardTrials();
          }
        }
      }
      try {
        if (plan.fallsBack) {
          return serve(POLICY.candidates.get(Policy.CPU));
        }
      } catch (Trial.Rejected failure) {
        causes.add(failure.getMessage());
      }
      String state = needsTuning() ? "tune() has not chosen yet" : "no candidate passed";
      throw new OrtException(state + ", and the policy allows no fallback: " + causes + plan.excluded);
    }
  }

  /** Times the candidates and saves the choice, unless that is done. Call it on a background thread. */
  public List<Trial> tune(Map<String, OnnxTensor> inputs) throws OrtException, IOException {
    synchronized (TUNING) {
      List<Trial> trials = plan.rule.measures ? saved() : new ArrayList<>();
      if (isDue(trials)) {
        if (trials != null) {
          // The CPU serves in any case, so a marker that stays on it was left by a kill.
          memory.unmark(Policy.CPU);
        }
        Tuner tuner = new Tuner(this, plan.rule, memory, inputs);
        trials = tuner.run(POLICY.candidates.get(Policy.CPU), plan.candidates, number("android.api_level", 99));
        memory.save(trials);
      }
      trials.addAll(plan.excluded);
      return trials;
    }
  }

  /** Drops the saved choice and the crash markers, so that tune() tries everything again. */
  public void forget() {
    synchronized (TUNING) {
      memory.clear();
    }
  }

  OrtSession.SessionOptions options(Candidate of) throws OrtException, Trial.Rejected {
    return of.options(number("cpu.usable", Runtime.getRuntime().availableProcessors()));
  }

  OrtSession session(OrtSession.SessionOptions options) throws OrtException {
    return path != null ? environment.createSession(path, options) : environment.createSession(bytes, options);
  }

  /** Null too where the winner took the app down later, as it opened. */
  private List<Trial> saved() {
    synchronized (OPENING) {
      List<Trial> trials = memory.load();
      return trials == null || memory.isMarked(winner(trials)) ? null : trials;
    }
  }

  /** Android freezes and kills apps at will, so what was cut short gets another try. */
  private boolean isDue(List<Trial> trials) {
    return trials == null
        || (trials.stream().anyMatch(each -> each.status.matches("skipped|timed_out")) && memory.isOlderThan(A_DAY));
  }

  private OrtSession serveMarked(Candidate chosen) throws OrtException, IOException, Trial.Rejected {
    memory.mark(chosen.name);
    try {
      return serve(chosen);
    } finally {
      memory.unmark(chosen.name);
    }
  }

  private OrtSession serve(Candidate chosen) throws OrtException, Trial.Rejected {
    if (!served.containsKey(chosen.name)) {
      served.put(chosen.name, options(chosen));
    }
    OrtSession session = session(served.get(chosen.name));
    candidate = chosen.name;
    return session;
  }

  private int number(String fact, int otherwise) {
    String value = device.fact(fact);
    return value == null ? otherwise : Integer.parseInt(value);
  }

  private static String winner(List<Trial> trials) {
    return trials.stream().filter(each -> each.status.equals("chosen")).map(Trial::getCandidate).findFirst().orElse("");
  }

  private static String installedProviders() {
    return OrtEnvironment.getAvailableProviders().stream()
        .map(OrtProvider::getName)
        .map(name -> name.replace("ExecutionProvider", "").toLowerCase(Locale.ROOT))
        .collect(Collectors.joining(","));
  }

  private static String checksum(byte[] model) {
    CRC32 sum = new CRC32();
    sum.update(model, 0, model.length);
    return model.length + ":" + sum.getValue();
  }

  private static String checksum(File model) throws IOException {
    CRC32 sum = new CRC32();
    try (InputStream in = new FileInputStream(model)) {
      byte[] chunk = new byte[1 << 16];
      for (int size = in.read(chunk); size > 0; size = in.read(chunk)) {
        sum.update(chunk, 0, size);
      }
    }
    return model.length() + ":" + sum.getValue();
  }
}
