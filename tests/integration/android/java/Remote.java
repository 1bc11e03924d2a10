package ortpolicy;

import ai.onnxruntime.OnnxTensor;
import ai.onnxruntime.OrtEnvironment;
import ai.onnxruntime.OrtException;
import java.io.File;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Paths;
import java.util.Arrays;
import java.util.Collections;
import java.util.HashMap;
import java.util.Map;

/** An app with remote configuration and one OrtPolicy: MODEL FOLDER, then facts as NAME=VALUE, and steps. */
final class Remote {
  public static void main(String[] arguments) throws Exception {
    Map<String, String> facts = new HashMap<>();
    Arrays.stream(arguments).map(argument -> argument.split("=", 2)).filter(pair -> pair.length == 2)
        .forEach(pair -> facts.put(pair[0], pair[1]));
    OrtPolicy policy = new OrtPolicy(new File(arguments[0]), new File(arguments[1]), facts::get);
    OnnxTensor x = OnnxTensor.createTensor(OrtEnvironment.getEnvironment(), new float[1][3][8][8]);
    for (String step : Arrays.copyOfRange(arguments, 2, arguments.length)) {
      try {
        if (step.equals("open")) {
          policy.open().close();
          System.out.println("open " + policy.getCandidate() + (policy.needsTuning() ? " untuned" : " tuned"));
        } else if (step.equals("tune")) {
          policy.tune(Collections.singletonMap("x", x))
              .forEach(trial -> System.out.println(trial.getCandidate() + " " + trial.getStatus()));
        } else if (step.equals("state")) {
          System.out.println(policy.getRule() + " " + policy.getRulesProblem());
        } else if (step.equals("report")) {
          String odd = "\"\\\n\u00e9\ud83d\ude00";
          System.out.println(OrtPolicy.report("phone" + odd, Collections.singletonMap("ocr" + odd, policy)));
        } else if (step.equals("reset")) {
          policy.updateRules(null);
        } else if (!step.contains("=")) {
          String rules = new String(Files.readAllBytes(Paths.get(step)), StandardCharsets.UTF_8);
          String id = facts.get("id");
          boolean taken = id != null ? policy.updateRules(rules, id) : policy.updateRules(rules);
          System.out.println(taken ? "taken" : policy.getRulesProblem());
        }
      } catch (OrtException failure) {
        System.out.println("error");
      }
    }
  }
}
