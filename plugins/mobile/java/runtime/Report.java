package ortpolicy;

import java.util.Arrays;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.StringJoiner;
import java.util.TreeMap;
import java.util.stream.Collectors;

/** Writes the JSON that `fleet status` and `diff --fleet` read. */
final class Report {
  private static final String IDENTIFYING = ".*(serial|uuid|imei|hostname|(^|[._])(mac|ip)($|[._])).*";

  private Report() {}

  static String of(String host, Device device, Updates updates, List<String> decisions) {
    Policy policy = updates.policy;
    String problem = updates.problem;
    Map<String, String> types = new TreeMap<>(Policy.BUILT_IN.readable);
    policy.asked.stream().filter(name -> name.startsWith("label.")).forEach(name -> types.put(name, "text"));
    StringJoiner facts = new StringJoiner(",", "{", "}");
    types.forEach(
        (name, type) -> {
          String value = name.matches(IDENTIFYING) ? null : typed(type, device.fact(name));
          if (value != null) {
            facts.add(text(name) + ":" + value);
          }
        });
    return "{\"version\":1,\"time\":" + System.currentTimeMillis() / 1000
        + texts("host", host, "release", "rules-" + policy.checksum, "adopting", null, "previous_release", null)
        + texts("refused", problem == null ? null : "a rules file", "cause", problem)
        + ",\"facts\":" + facts + ",\"decisions\":" + decisions + ",\"previous_decisions\":[]}";
  }

  /** The fields are names and texts in turn. */
  static String decision(double millis, boolean wasOpened, String... fields) {
    return "{\"latency_ms\":" + (millis > 0 ? millis : "null") + ",\"by_service\":" + wasOpened + texts(fields) + "}";
  }

  /** Null for a value that is not of its type, which would make the whole report unreadable. */
  private static String typed(String type, String value) {
    if (value == null) {
      return null;
    }
    String word = value.toLowerCase(Locale.ROOT);
    switch (type) {
      case "int":
        return word.matches("0|[1-9][0-9]{0,17}") ? word : null;
      case "float":
        return word.matches("-?(0|[1-9][0-9]{0,17})(\\.[0-9]+)?(e-?[0-9]{1,2})?") ? word : null;
      case "bool":
        return word.matches("true|false") ? word : null;
      case "version":
        return word.matches("[0-9].*") ? text(value) : null;
      case "set":
        return Arrays.stream(word.split(",")).filter(item -> !item.isEmpty()).map(Report::text)
            .collect(Collectors.joining(",", "[", "]"));
      default:
        return text(value);
    }
  }

  private static String texts(String... fields) {
    StringBuilder json = new StringBuilder();
    for (int i = 0; i < fields.length; i += 2) {
      json.append(",\"").append(fields[i]).append("\":").append(text(fields[i + 1]));
    }
    return json.toString();
  }

  /** In ASCII, and cut where the reader would cut it. */
  private static String text(String value) {
    if (value == null) {
      return "null";
    }
    StringBuilder json = new StringBuilder("\"");
    int end = value.offsetByCodePoints(0, Math.min(300, value.codePointCount(0, value.length())));
    for (char letter : value.substring(0, end).toCharArray()) {
      boolean isPlain = letter >= ' ' && letter <= '~' && letter != '"' && letter != '\\';
      json.append(isPlain ? String.valueOf(letter) : String.format(Locale.ROOT, "\\u%04x", (int) letter));
    }
    return json.append('"').toString();
  }
}
