package ortpolicy;

import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.HashMap;
import java.util.Map;
import java.util.StringJoiner;

/** Reads a device from each line, as NAME=VALUE between tabs, and prints its plan. */
final class Plans {
  public static void main(String[] arguments) throws IOException {
    Policy policy = Policy.BUILT_IN;
    BufferedReader in = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    for (String line = in.readLine(); line != null; line = in.readLine()) {
      Map<String, String> facts = new HashMap<>();
      for (String field : line.isEmpty() ? new String[0] : line.split("\t")) {
        facts.put(field.split("=", 2)[0], field.split("=", 2)[1]);
      }
      Policy.Plan plan = policy.plan(facts::get);
      StringJoiner words = new StringJoiner(" ").add(plan.rule.id).add("falls_back=" + plan.fallsBack);
      for (Candidate candidate : plan.candidates) {
        words.add(candidate.name);
        candidate.chain.get(0).flags.stream().map(Enum::name).sorted().forEach(words::add);
      }
      System.out.println(words);
    }
  }
}
