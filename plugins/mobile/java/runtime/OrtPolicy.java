package ortpolicy;

import ai.onnxruntime.OnnxTensor;
import ai.onnxruntime.OrtEnvironment;
import ai.onnxruntime.OrtException;
import ai.onnxruntime.OrtProvider;
import ai.onnxruntime.OrtSession;
import java.io.File;
import java.io.IOException;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Optional;
import java.util.stream.Collectors;
import java.util.stream.Stream;

/** Runs one model as the exported policy says. Use each folder from one process. */
public final class OrtPolicy {
  private static final Object TUNING = new Object();
  private static final Object OPENING = new Object();
  private static final long A_DAY = 24 * 3600 * 1000;
  /** Around a label, where it would silently select another rule. */
  private static final String PADDING = "^" + Term.SPACES + "|" + Term.SPACES + "$";

  private final OrtEnvironment environment = OrtEnvironment.getEnvironment();
  private final String path;
  private final byte[] bytes;
  private final ModelId modelId;
  private final File folder;
  private final Device device;
  private final Updates updates;
  /** Kept for good, since a session may use its options for as long as it lives. */
  private final Map<String, OrtSession.SessionOptions> served = new HashMap<>();

  private volatile Policy.Plan planned;
  private volatile Candidate candidate;
  /** Why the last open() fell back or threw, or null. */
  private volatile String trouble;

  /** The folder keeps the choice. Give one that is not backed up, such as noBackupFilesDir. */
  public OrtPolicy(byte[] model, File folder, Device device) {
    this(null, model, new ModelId(model), folder, device);
  }

  public OrtPolicy(File model, File folder, Device device) throws IOException {
    this(model.getPath(), null, new ModelId(model), folder, device);
  }

  private OrtPolicy(String path, byte[] bytes, ModelId modelId, File folder, Device given) {
    this.path = path;
    this.bytes = bytes;
    this.modelId = modelId;
    this.folder = folder;
    Map<String, String> known = new HashMap<>();
    known.put("ort.version", environment.getVersion());
    known.put("ort.providers", installedProviders());
    device = withDefaults(given, known);
    updates = Updates.of(folder);
    planned = planOf(Policy.BUILT_IN);
    memory(planned).carriedOver.migrate();
  }

  /**
   * Puts the text of a rules file in force for every model in the folder, from the next open() on, and saves it. Null
   * brings the built-in rules back. Returns false, and changes nothing, where the text is refused.
   *
   * <p>The id decides whether this phone is in a canary's share. If it is not, the phone keeps the rules that it has,
   * and the result is true.
   */
  public boolean updateRules(String rules, String installationId) {
    return updates.offer(rules, installationId);
  }

  /** The same, for an app that takes no canaries. It refuses them. */
  public boolean updateRules(String rules) {
    return updateRules(rules, null);
  }

  /** Why the latest rules were refused or could not be saved, or null. */
  public String getRulesProblem() {
    return updates.problem;
  }

  /** The id of the rule that matches, or null. */
  public String getRule() {
    return plan().rule.id;
  }

  /** The candidates left to try on this device, in order. */
  public List<String> getCandidates() {
    return plan().names();
  }

  /** What the last open() ran on, or null before it. */
  public String getCandidate() {
    return candidate == null ? null : candidate.name;
  }

  public boolean needsTuning() {
    Policy.Plan plan = plan();
    return plan.rule.measures && isDue(plan, saved(plan));
  }

  /** The saved choice, or else the CPU. It runs no trial, and does not wait for one. */
  public OrtSession open() throws OrtException {
    synchronized (OPENING) {
      Policy.Plan plan = plan();
      Memory memory = memory(plan);
      List<Trial> trials = plan.rule.measures ? saved(plan) : null;
      List<String> causes = new ArrayList<>();
      trouble = null;
      for (Candidate allowed : plan.candidates) {
        if (!plan.rule.measures || (trials != null && allowed == winner(plan, trials))) {
          try {
            return allowed.name.equals(Policy.CPU) ? serve(allowed) : serveMarked(allowed, memory);
          } catch (OrtException | IOException | Trial.Rejected failure) {
            causes.add(allowed.name + ": " + failure.getMessage());
            memory.discardTrials();
          }
        }
      }
      trouble = causes.isEmpty() ? null : causes.toString();
      try {
        if (plan.fallsBack) {
          return serve(plan.policy.candidates.get(Policy.CPU));
        }
      } catch (Trial.Rejected failure) {
        causes.add(failure.getMessage());
      }
      String state = needsTuning() ? "tune() has not chosen yet" : "no candidate passed";
      throw new OrtException(state + ", and the policy allows no fallback: " + causes + plan.excluded);
    }
  }

  /**
   * Times the candidates and saves the choice, unless that is done. Call it on a background thread. It never times a
   * session's first run. It throws where the CPU cannot run the inputs, or the folder cannot be written.
   */
  public List<Trial> tune(Map<String, OnnxTensor> inputs) throws OrtException, IOException {
    synchronized (TUNING) {
      Policy.Plan plan = plan();
      Memory memory = memory(plan);
      List<Trial> trials = plan.rule.measures ? saved(plan) : new ArrayList<>();
      if (isDue(plan, trials)) {
        if (trials != null) {
          // The CPU serves in any case, so a marker that stays on it was left by a kill.
          memory.unmark(plan.policy.candidates.get(Policy.CPU));
        }
        trials = new Tuner(this, plan, memory, inputs).run();
        memory.save(trials);
        trouble = null;
      }
      trials.addAll(plan.excluded);
      return trials;
    }
  }

  /**
   * This phone's fleet report as JSON, with the decision of each model under the name that you give it. The host is
   * your id for this installation. The facts and the rules are those of the first model.
   */
  public static String report(String host, Map<String, OrtPolicy> models) {
    Term.expect(!models.isEmpty(), "a report needs at least one model");
    List<String> decisions = new ArrayList<>();
    models.forEach((name, model) -> model.addDecision(name, decisions));
    OrtPolicy first = models.values().iterator().next();
    return Report.of(host, first.device, first.updates, decisions);
  }

  /** Drops the saved choice and the crash markers, so that tune() tries everything again. */
  public void forget() {
    synchronized (TUNING) {
      memory(plan()).clear();
    }
  }

  OrtSession.SessionOptions options(Candidate of) throws OrtException, Trial.Rejected {
    return of.options(number("cpu.usable", Runtime.getRuntime().availableProcessors()));
  }

  OrtSession session(OrtSession.SessionOptions options) throws OrtException {
    return path != null ? environment.createSession(path, options) : environment.createSession(bytes, options);
  }

  /** Rules that were exported without this model borrow the built-in estimate of the same way to run. */
  double[] estimate(Policy policy, Candidate of) {
    return describing(policy).map(rules -> rules.candidates.values().stream()).orElse(Stream.empty())
        .filter(twin -> twin.way.equals(of.way))
        .findAny()
        .map(twin -> twin.estimate(number("android.api_level", 99)))
        .orElse(null);
  }

  private Optional<Policy> describing(Policy policy) {
    return Stream.of(policy, Policy.BUILT_IN).filter(rules -> modelId.graph.equals(rules.model)).findFirst();
  }

  private Policy.Plan plan() {
    Policy policy = updates.policy;
    Policy.Plan plan = planned;
    if (plan.policy != policy) {
      planned = plan = planOf(policy);
    }
    return plan;
  }

  private Policy.Plan planOf(Policy policy) {
    return policy.plan(describing(policy).map(rules -> withDefaults(device, rules.modelFacts)).orElse(device));
  }

  /** Keyed by what the trials depend on, so rules that change for other phones cost this one nothing. */
  private Memory memory(Policy.Plan plan) {
    StringBuilder work = new StringBuilder(plan.rule.terms.toString());
    for (Candidate allowed : plan.candidates) {
      work.append(Arrays.asList(allowed.name, allowed.way, allowed.bound, Arrays.toString(estimate(plan.policy, allowed))));
    }
    String build = device.fact("ort.version") + "\n" + device.fact("android.fingerprint");
    return new Memory(folder, modelId.withData, build, work.toString());
  }

  /** Null too where the winner took the app down later, as it opened. */
  private List<Trial> saved(Policy.Plan plan) {
    synchronized (OPENING) {
      Memory memory = memory(plan);
      List<Trial> trials = memory.load();
      Candidate winner = trials == null ? null : winner(plan, trials);
      return winner != null && memory.isMarked(winner) ? null : trials;
    }
  }

  /** Android freezes and kills apps at will, so what was cut short gets another try. */
  private boolean isDue(Policy.Plan plan, List<Trial> trials) {
    return trials == null
        || (trials.stream().anyMatch(trial -> trial.status.matches("skipped|timed_out")) && memory(plan).isOlderThan(A_DAY));
  }

  /** Adds nothing for a model that is still to be decided. */
  private void addDecision(String model, List<String> decisions) {
    Policy.Plan plan = plan();
    List<Trial> trials = plan.rule.measures ? saved(plan) : null;
    String error = trouble;
    Candidate chosen = error != null ? null : trials != null ? winner(plan, trials) : plan.rule.measures ? null : candidate;
    if (chosen == null && error == null && trials == null && !plan.candidates.isEmpty()) {
      return;
    }
    double millis = Double.NaN;
    List<Trial> losers = new ArrayList<>();
    for (Trial trial : trials == null ? new ArrayList<Trial>() : trials) {
      if (chosen != null && trial.getCandidate().equals(chosen.name)) {
        millis = trial.getLatencyMillis();
      } else if (!trial.status.matches("slower|not_preferred")) {
        losers.add(trial);
      }
    }
    String status = chosen != null && plan.names().contains(chosen.name) ? "passed" : plan.fallsBack ? "fallback" : "failed";
    if (!status.equals("passed")) {
      chosen = plan.fallsBack ? plan.policy.candidates.get(Policy.CPU) : null;
      losers.addAll(plan.excluded);
    }
    decisions.add(
        Report.decision(
            millis, candidate != null,
            "model", model, "workload", Memory.fileName(modelId.withData), "status", status,
            "candidate", chosen == null ? null : chosen.name,
            "provider", chosen == null ? null : chosen.chain.get(0).provider,
            "error", error != null || losers.isEmpty() ? error : losers.toString()));
  }

  private OrtSession serveMarked(Candidate chosen, Memory memory) throws OrtException, IOException, Trial.Rejected {
    memory.mark(chosen);
    try {
      return serve(chosen);
    } finally {
      memory.unmark(chosen);
    }
  }

  private OrtSession serve(Candidate chosen) throws OrtException, Trial.Rejected {
    if (!served.containsKey(chosen.way)) {
      served.put(chosen.way, options(chosen));
    }
    OrtSession session = session(served.get(chosen.way));
    candidate = chosen;
    return session;
  }

  private int number(String fact, int otherwise) {
    String value = device.fact(fact);
    return value == null ? otherwise : Integer.parseInt(value);
  }

  private static Candidate winner(Policy.Plan plan, List<Trial> trials) {
    return plan.policy.candidates.get(Trial.winner(trials));
  }

  private static Device withDefaults(Device given, Map<String, String> known) {
    return name -> {
      String value = given.fact(name);
      return value == null ? known.get(name) : name.startsWith("label.") ? value.replaceAll(PADDING, "") : value;
    };
  }

  private static String installedProviders() {
    return OrtEnvironment.getAvailableProviders().stream()
        .map(OrtProvider::getName)
        .map(name -> name.replace("ExecutionProvider", "").toLowerCase(Locale.ROOT))
        .collect(Collectors.joining(","));
  }
}
