package ortpolicy;

import ai.onnxruntime.OnnxTensor;
import ai.onnxruntime.OrtException;
import ai.onnxruntime.OrtSession;
import java.io.IOException;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.Timer;
import java.util.TimerTask;

/** Times the candidates of a plan, one session at a time, and picks the winner. */
final class Tuner {
  private static final int FEWEST_RUNS = 5;
  private static final int MOST_RUNS = 500;

  private final OrtPolicy owner;
  private final Policy.Plan plan;
  private final Rule rule;
  private final Memory memory;
  private final Map<String, OnnxTensor> inputs;
  private final double deadline;
  private List<Accuracy.Output> reference;
  private double baseline = Double.NaN;

  Tuner(OrtPolicy owner, Policy.Plan plan, Memory memory, Map<String, OnnxTensor> inputs) {
    this.owner = owner;
    this.plan = plan;
    this.rule = plan.rule;
    this.memory = memory;
    this.inputs = inputs;
    this.deadline = now() + rule.budget;
  }

  /** Throws where the CPU cannot run the model on these inputs. */
  List<Trial> run() throws OrtException, IOException {
    Candidate cpu = plan.policy.candidates.get(Policy.CPU);
    Trial first = attempt(cpu);
    if (first.status.equals("failed")) {
      throw new OrtException("the model does not run on the CPU: " + first.reason);
    }
    Candidate earlier = Double.isNaN(baseline) ? null : memory.carriedOver.takeChoice(plan.candidates);
    Trial again = earlier == null ? null : attempt(earlier);
    boolean stillHolds = again != null && again.isChosen() && again.cost <= first.cost * (1 + rule.tolerance);
    List<Trial> trials = new ArrayList<>();
    for (Candidate candidate : plan.candidates) {
      if (candidate == cpu) {
        trials.add(first);
      } else if (candidate == earlier) {
        trials.add(again);
      } else if (stillHolds) {
        trials.add(new Trial(candidate.name, "skipped", "the choice of an earlier version still holds"));
      } else if (Double.isNaN(baseline) || now() >= deadline) {
        trials.add(new Trial(candidate.name, "skipped", "there is no baseline, or no budget left"));
      } else {
        trials.add(attempt(candidate));
      }
    }
    choose(trials);
    return trials;
  }

  private Trial attempt(Candidate candidate) throws IOException {
    Trial trial = new Trial(candidate.name, "chosen", "the earliest within the tolerance of the best");
    double end = Math.min(deadline, now() + rule.timeout);
    try {
      candidate.checkCoverage(rule, owner.estimate(plan.policy, candidate));
      memory.mark(candidate);
      try {
        measure(candidate, trial, end);
      } finally {
        memory.unmark(candidate);
      }
    } catch (Trial.Rejected rejection) {
      trial.status = rejection.status;
      trial.reason = rejection.getMessage();
    } catch (OrtException failure) {
      trial.status = now() >= end ? "timed_out" : "failed";
      trial.reason = String.valueOf(failure.getMessage());
    } catch (OutOfMemoryError full) {
      trial.status = "over_limit";
      trial.reason = "the heap cannot hold its outputs for the accuracy check";
    }
    return trial;
  }

  private void measure(Candidate candidate, Trial trial, double end) throws OrtException, Trial.Rejected {
    double started = now();
    try (OrtSession.SessionOptions options = owner.options(candidate);
        OrtSession session = owner.session(options);
        Stopper stopper = new Stopper(end)) {
      List<Accuracy.Output> outputs = answer(session, stopper); // the first run, which is never timed
      double startup = now() - started;
      if (reference == null) {
        Accuracy.markRandom(outputs, answer(session, stopper));
        reference = outputs;
      }
      (candidate.accuracy == null ? rule.accuracy : candidate.accuracy).check(reference, outputs);
      double[] times = time(session, stopper, end);
      double p95 = times[(int) Math.ceil(0.95 * times.length) - 1];
      trial.latency = times[times.length / 2];
      trial.cost = rule.objective.equals("p95") ? p95 : trial.latency;
      baseline = Double.isNaN(baseline) ? trial.latency : baseline;
      rule.hold("max_latency", trial.latency, "over_limit");
      rule.hold("max_p95", p95, "over_limit");
      rule.hold("max_startup", startup, "over_limit");
      rule.hold("min_speedup", baseline / trial.latency, "over_limit");
    }
  }

  private List<Accuracy.Output> answer(OrtSession session, Stopper stopper) throws OrtException {
    try (OrtSession.Result result = session.run(inputs, stopper.options)) {
      return Accuracy.Output.of(result);
    }
  }

  /** Sorted. */
  private double[] time(OrtSession session, Stopper stopper, double end) throws OrtException, Trial.Rejected {
    double seconds = rule.effort.equals("rapid") ? 0.3 : rule.effort.equals("normal") ? 1 : 5;
    double enough = now() + Math.min(seconds, (end - now()) / 2);
    double[] times = new double[MOST_RUNS];
    int count = 0;
    while (count < FEWEST_RUNS || (count < MOST_RUNS && now() < enough)) {
      double started = now();
      if (started >= end) {
        throw new Trial.Rejected("timed_out", "no result within the timeout or the budget");
      }
      session.run(inputs, stopper.options).close();
      times[count++] = now() - started;
    }
    Arrays.sort(times, 0, count);
    return Arrays.copyOf(times, count);
  }

  private void choose(List<Trial> trials) {
    Trial[] passed = trials.stream().filter(Trial::isChosen).toArray(Trial[]::new);
    double best = Arrays.stream(passed).mapToDouble(trial -> trial.cost).min().orElse(0);
    boolean decided = false;
    for (Trial trial : passed) {
      if (trial.cost > best * (1 + rule.tolerance)) {
        trial.status = "slower";
        trial.reason = Math.round(trial.cost / best * 100) / 100.0 + " times the best";
      } else if (decided) {
        trial.status = "not_preferred";
        trial.reason = "an earlier candidate is within the tolerance too";
      } else {
        decided = true;
      }
    }
  }

  private static double now() {
    return System.nanoTime() / 1e9;
  }

  /** Asks ONNX Runtime to stop a run at the deadline, which it does between two nodes. */
  private static final class Stopper extends TimerTask implements AutoCloseable {
    final OrtSession.RunOptions options = new OrtSession.RunOptions();
    private final Timer timer = new Timer(true);
    private boolean closed;

    Stopper(double end) throws OrtException {
      timer.schedule(this, (long) Math.max(0, (end - now()) * 1000) + 1);
    }

    @Override
    public synchronized void run() {
      try {
        if (!closed) {
          options.setTerminate(true);
        }
      } catch (OrtException ignored) {
        // The deadline is checked between runs too.
      }
    }

    @Override
    public synchronized void close() {
      closed = true;
      timer.cancel();
      options.close();
    }
  }
}
