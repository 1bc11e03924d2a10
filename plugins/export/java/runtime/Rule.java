package ortpolicy;

import java.util.HashMap;
import java.util.Locale;
import java.util.Map;
import java.util.function.Predicate;

/** One rule with its terms. Times are seconds, and shares are fractions of 1. */
final class Rule {
  final String id;
  final Predicate<Device> match;
  String[] prefer;
  boolean measures;
  boolean fallsBack = true;
  String objective;
  String effort;
  double tolerance;
  double timeout;
  double budget;
  Accuracy accuracy;
  private final Map<String, Double> limits = new HashMap<>();

  Rule(String id, Predicate<Device> match) {
    this.id = id;
    this.match = match;
  }

  Rule prefer(String... names) {
    prefer = names;
    return this;
  }

  Rule measure(String objective, String effort, double tolerance, double timeout, double budget) {
    this.measures = true;
    this.objective = objective;
    this.effort = effort;
    this.tolerance = tolerance;
    this.timeout = timeout;
    this.budget = budget;
    return this;
  }

  Rule accuracy(Accuracy bound) {
    accuracy = bound;
    return this;
  }

  Rule limit(String name, double value) {
    limits.put(name, value);
    return this;
  }

  Rule withoutFallback() {
    fallsBack = false;
    return this;
  }

  /** Throws where a figure misses the limit of that name, if the rule has one. */
  void hold(String name, double figure, String status) throws Trial.Rejected {
    Double limit = limits.get(name);
    if (limit != null && (name.startsWith("min") ? figure < limit : figure > limit)) {
      throw new Trial.Rejected(status, String.format(Locale.ROOT, "%.3g misses %s %.3g", figure, name, limit));
    }
  }
}
