package ortpolicy;

import java.util.ArrayList;
import java.util.Collections;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;
import java.util.TreeSet;
import java.util.function.Predicate;

/** The rules, denies and candidates of one rules file, and the plan that they give a device. */
final class Policy {
  static final String CPU = "cpu";
  static final String PROVIDERS = "cpu|nnapi|qnn|webgpu|xnnpack";
  static final Policy BUILT_IN = new Policy(Rules.text());

  final String checksum;
  /** The checksum of the model that the estimates and these facts describe. */
  String model;

  final Map<String, String> modelFacts = new HashMap<>();
  /** The type of each fact that the app can read, beside its labels. */
  final Map<String, String> readable = new TreeMap<>();

  final Set<String> asked = new TreeSet<>();
  /** Every provider option and config entry of the candidates, with its value. */
  final Set<String> settings = new TreeSet<>();

  final Map<String, Candidate> candidates = new HashMap<>();
  private final List<Rule> rules = new ArrayList<>();
  private final Map<String, Predicate<Device>> available = new HashMap<>();
  private final Map<Term, Predicate<Device>> denies = new LinkedHashMap<>();

  /** Throws a RuntimeException that says why, unless it understands all of the text. */
  Policy(String text) {
    Term file = Term.read(text);
    checksum = file.name;
    file.parts.forEach(this::read);
    Term.expect(candidates.containsKey(CPU), "the rules lack the candidate cpu");
    for (Rule rule : rules) {
      Term.expect(candidates.keySet().containsAll(rule.prefer), "the rule " + rule.id + " lacks a candidate");
    }
  }

  private void read(Term term) {
    switch (term.name) {
      case "former": // stored rules may have it, and it has no effect
        break;
      case "reads":
        term.wordsFrom(1).forEach(fact -> readable.put(fact, term.word(0)));
        break;
      case "model":
        model = term.word(0);
        break;
      case "fact":
        modelFacts.put(term.word(0), term.word(1));
        break;
      case "provider":
        // Where a device lists no providers, all count as installed, and no missing fact rules one out.
        String name = term.oneOf(0, "provider", PROVIDERS);
        Predicate<Device> needs = Match.read(term.parts.get(0), asked);
        Predicate<Device> mayHave = Match.read(term.parts.get(1), asked);
        available.put(
            name,
            device -> {
              String listed = device.fact("ort.providers");
              return listed == null ? mayHave.test(device) : Match.contains(listed, name) && needs.test(device);
            });
        break;
      case "candidate":
        candidates.put(term.word(0), new Candidate(term));
        term.parts.stream().filter(step -> step.name.matches("option|config"))
            .forEach(step -> settings.add(step.name + " " + step.word(0) + ": " + step.word(1)));
        break;
      case "rule":
        rules.add(new Rule(term.word(0), Match.read(term.parts.get(0), asked), term.parts.subList(1, term.parts.size())));
        break;
      case "deny":
        Term.expect(term.words.size() > 1, "a deny names no provider");
        denies.put(term, Match.read(term.parts.get(0), asked));
        break;
      default:
        throw Term.unknown(term.name);
    }
  }

  Plan plan(Device device) {
    Rule otherwise = new Rule(null, null, Collections.emptyList());
    Rule rule = rules.stream().filter(written -> written.match.test(device)).findFirst().orElse(otherwise);
    Plan plan = new Plan(this, rule, rule.fallsBack && objection(CPU, device) == null);
    for (String name : rule.prefer) {
      Trial excluded = null;
      for (Candidate.Link link : candidates.get(name).chain) {
        String reason = objection(link.provider, device);
        Predicate<Device> isThere = available.getOrDefault(link.provider, ignored -> false);
        if (reason != null) {
          excluded = new Trial(name, "denied", reason);
        } else if (excluded == null && !link.provider.equals(CPU) && !isThere.test(device)) {
          excluded = new Trial(name, "unavailable", link.provider + " is not installed, or lacks its device");
        }
      }
      if (excluded == null) {
        plan.candidates.add(candidates.get(name));
      } else {
        plan.excluded.add(excluded);
      }
    }
    return plan;
  }

  private String objection(String provider, Device device) {
    for (Map.Entry<Term, Predicate<Device>> deny : denies.entrySet()) {
      if (deny.getKey().wordsFrom(1).contains(provider) && deny.getValue().test(device)) {
        return "denied by " + deny.getKey().word(0);
      }
    }
    return null;
  }

  static final class Plan {
    final Policy policy;
    final Rule rule;
    final boolean fallsBack;
    final List<Candidate> candidates = new ArrayList<>();
    final List<Trial> excluded = new ArrayList<>();

    Plan(Policy policy, Rule rule, boolean fallsBack) {
      this.policy = policy;
      this.rule = rule;
      this.fallsBack = fallsBack;
    }

    List<String> names() {
      List<String> names = new ArrayList<>();
      candidates.forEach(candidate -> names.add(candidate.name));
      return names;
    }
  }
}
