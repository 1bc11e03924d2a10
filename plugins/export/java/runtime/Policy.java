package ortpolicy;

import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.function.Predicate;

/** Rules, denies and candidates, and the plan that they give a device. */
final class Policy {
  static final String CPU = "cpu";

  final String digest;
  /** The checksum of the model that the estimates and these facts describe. */
  String model;

  final Map<String, String> modelFacts = new HashMap<>();
  final Map<String, Candidate> candidates = new HashMap<>();
  private final List<Rule> rules = new ArrayList<>();
  private final Map<String, Predicate<Device>> available = new HashMap<>();
  private final List<Deny> denies = new ArrayList<>();

  Policy(String digest) {
    this.digest = digest;
  }

  void model(String checksum) {
    model = checksum;
  }

  void fact(String name, String value) {
    modelFacts.put(name, value);
  }

  /** Where a device lists no providers, all count as installed, and no missing fact rules one out. */
  void provider(String name, Predicate<Device> needs, Predicate<Device> mayHave) {
    Predicate<Device> listed = Match.contains("ort.providers", name).and(needs);
    available.put(name, listed.or(Match.exists("ort.providers", false).and(mayHave)));
  }

  Candidate candidate(String name) {
    return candidates.computeIfAbsent(name, Candidate::new);
  }

  Rule rule(String id, Predicate<Device> match) {
    rules.add(new Rule(id, match));
    return rules.get(rules.size() - 1);
  }

  void deny(String id, Predicate<Device> match, String... providers) {
    for (String provider : providers) {
      denies.add(new Deny(id, match, provider));
    }
  }

  Plan plan(Device device) {
    Rule otherwise = new Rule(null, Match.all()).prefer(CPU);
    Rule rule = rules.stream().filter(each -> each.match.test(device)).findFirst().orElse(otherwise);
    Plan plan = new Plan(rule, rule.fallsBack && objection(CPU, device) == null);
    for (String name : rule.prefer) {
      Trial excluded = null;
      for (Candidate.Link link : candidates.get(name).chain) {
        String reason = objection(link.provider, device);
        if (reason != null) {
          excluded = new Trial(name, "denied", reason);
        } else if (excluded == null && !link.provider.equals(CPU) && !available.get(link.provider).test(device)) {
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
    for (Deny deny : denies) {
      if (deny.provider.equals(provider) && deny.match.test(device)) {
        return "denied by " + deny.id;
      }
    }
    return null;
  }

  static final class Plan {
    final Rule rule;
    final boolean fallsBack;
    final List<Candidate> candidates = new ArrayList<>();
    final List<Trial> excluded = new ArrayList<>();

    Plan(Rule rule, boolean fallsBack) {
      this.rule = rule;
      this.fallsBack = fallsBack;
    }
  }

  private static final class Deny {
    final String id;
    final Predicate<Device> match;
    final String provider;

    Deny(String id, Predicate<Device> match, String provider) {
      this.id = id;
      this.match = match;
      this.provider = provider;
    }
  }
}
