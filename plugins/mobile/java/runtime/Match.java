package ortpolicy;

import java.math.BigDecimal;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Locale;
import java.util.Set;
import java.util.function.Predicate;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/** A policy's conditions. A comparison with a missing fact is false. */
final class Match {
  private static final Pattern VERSION = Pattern.compile("[0-9]{1,18}(\\.[0-9]{1,18})*");
  private static final Pattern NUMBER = Pattern.compile("[-+]?[0-9]+(\\.[0-9]*)?(e[-+]?[0-9]{1,3})?");

  private Match() {}

  /** Adds the facts that the condition asks for to `asked`. */
  static Predicate<Device> read(Term term, Set<String> asked) {
    List<Predicate<Device>> parts = new ArrayList<>();
    term.parts.forEach(part -> parts.add(read(part, asked)));
    switch (term.name) {
      case "all":
        return device -> parts.stream().allMatch(part -> part.test(device));
      case "any":
        return device -> parts.stream().anyMatch(part -> part.test(device));
      case "not":
        return parts.get(0).negate();
      default:
        String fact = term.word(0);
        asked.add(fact);
        Predicate<String> test = test(term);
        boolean ifMissing = term.name.equals("exists") && !test.test("");
        return device -> {
          String actual = device.fact(fact);
          return actual == null ? ifMissing : test.test(actual.toLowerCase(Locale.ROOT));
        };
    }
  }

  static boolean contains(String set, String member) {
    return !set.isEmpty() && Arrays.asList(set.toLowerCase(Locale.ROOT).split(",")).contains(member);
  }

  private static Predicate<String> test(Term term) {
    switch (term.name) {
      case "exists":
        boolean wanted = term.word(1).equals("true");
        return actual -> wanted;
      case "text":
        return term.wordsFrom(1)::contains;
      case "pattern":
        Pattern pattern = Pattern.compile(term.word(1));
        return actual -> pattern.matcher(actual).matches();
      case "contains":
        String member = term.word(1);
        return actual -> contains(actual, member);
      case "number":
      case "version":
        String operator = term.oneOf(1, "operator", "eq|lte?|gte?");
        boolean isNumber = term.name.equals("number");
        term.wordsFrom(2).forEach(bound -> compare(isNumber, "0", bound)); // a bad one throws now, and not later
        return actual -> {
          Matcher found = (isNumber ? NUMBER : VERSION).matcher(actual);
          return (isNumber ? found.matches() : found.lookingAt())
              && term.wordsFrom(2).stream().anyMatch(bound -> holds(operator, compare(isNumber, found.group(), bound)));
        };
      default:
        throw Term.unknown("the test " + term.name);
    }
  }

  /** Versions are compared on the segments that the policy wrote, so that 580.65 equals 580. */
  private static int compare(boolean isNumber, String actual, String wanted) {
    if (isNumber) {
      return new BigDecimal(actual).compareTo(new BigDecimal(wanted));
    }
    String[] ours = actual.split("\\.");
    String[] theirs = wanted.split("\\.");
    int order = 0;
    for (int i = 0; i < theirs.length; i++) {
      int next = Long.compare(i < ours.length ? Long.parseLong(ours[i]) : 0, Long.parseLong(theirs[i]));
      order = order == 0 ? next : order;
    }
    return order;
  }

  private static boolean holds(String operator, int order) {
    return order == 0 ? operator.contains("e") : operator.startsWith(order < 0 ? "lt" : "gt");
  }
}
