package ortpolicy;

import java.math.BigDecimal;
import java.util.Arrays;
import java.util.Locale;
import java.util.function.Predicate;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/** A policy's conditions. A comparison with a missing fact is false. */
final class Match {
  private static final Pattern VERSION = Pattern.compile("[0-9]{1,18}(\\.[0-9]{1,18})*");
  private static final Pattern NUMBER = Pattern.compile("[-+]?[0-9]+(\\.[0-9]*)?(e[-+]?[0-9]{1,3})?");

  private Match() {}

  @SafeVarargs
  @SuppressWarnings("varargs")
  static Predicate<Device> all(Predicate<Device>... parts) {
    return device -> Arrays.stream(parts).allMatch(part -> part.test(device));
  }

  @SafeVarargs
  @SuppressWarnings("varargs")
  static Predicate<Device> any(Predicate<Device>... parts) {
    return device -> Arrays.stream(parts).anyMatch(part -> part.test(device));
  }

  static Predicate<Device> not(Predicate<Device> part) {
    return part.negate();
  }

  static Predicate<Device> exists(String fact, boolean wanted) {
    return device -> (device.fact(fact) != null) == wanted;
  }

  static Predicate<Device> text(String fact, String... wanted) {
    return on(fact, Arrays.asList(wanted)::contains);
  }

  static Predicate<Device> pattern(String fact, String regex) {
    return on(fact, actual -> actual.matches(regex));
  }

  static Predicate<Device> contains(String fact, String member) {
    return on(fact, actual -> !actual.isEmpty() && Arrays.asList(actual.split(",")).contains(member));
  }

  static Predicate<Device> number(String fact, String operator, String... wanted) {
    return on(
        fact,
        actual ->
            NUMBER.matcher(actual).matches()
                && Arrays.stream(wanted)
                    .anyMatch(each -> holds(operator, new BigDecimal(actual).compareTo(new BigDecimal(each)))));
  }

  static Predicate<Device> version(String fact, String operator, String... wanted) {
    return on(
        fact,
        actual -> {
          Matcher leading = VERSION.matcher(actual);
          return leading.lookingAt()
              && Arrays.stream(wanted).anyMatch(each -> holds(operator, compare(leading.group(), each)));
        });
  }

  private static Predicate<Device> on(String fact, Predicate<String> test) {
    return device -> {
      String actual = device.fact(fact);
      return actual != null && test.test(actual.toLowerCase(Locale.ROOT));
    };
  }

  /** On the segments that the policy wrote, so that 580.65 equals 580. */
  private static int compare(String actual, String wanted) {
    String[] ours = actual.split("\\.");
    String[] theirs = wanted.split("\\.");
    int order = 0;
    for (int i = 0; i < theirs.length && order == 0; i++) {
      order = Long.compare(i < ours.length ? Long.parseLong(ours[i]) : 0, Long.parseLong(theirs[i]));
    }
    return order;
  }

  private static boolean holds(String operator, int order) {
    return order == 0 ? operator.contains("e") : operator.startsWith(order < 0 ? "lt" : "gt");
  }
}
