package ortpolicy;

import ai.onnxruntime.OnnxTensor;
import ai.onnxruntime.OrtEnvironment;
import ai.onnxruntime.OrtException;
import ai.onnxruntime.OrtSession;
import java.io.File;
import java.nio.FloatBuffer;
import java.nio.file.Files;
import java.util.Arrays;
import java.util.HashMap;
import java.util.Map;
import java.util.Set;

/** An app: MODEL FOLDER SHAPE, then facts as NAME=VALUE, and steps. It uses only what is public. */
final class Drive {
  public static void main(String[] arguments) throws Exception {
    File model = new File(arguments[0]);
    File folder = new File(arguments[1]);
    Map<String, OnnxTensor> inputs = new HashMap<>();
    inputs.put("x", tensor(Arrays.stream(arguments[2].split(",")).mapToLong(Long::parseLong).toArray()));
    Device device = name -> null;
    boolean isFromFile = Arrays.asList(arguments).contains("from-file");
    for (String step : Arrays.copyOfRange(arguments, 3, arguments.length)) {
      String[] pair = step.split("=", 2);
      if (pair.length == 2) {
        device = device.with(pair[0], pair[1]);
        continue;
      } else if (step.equals("from-file")) {
        continue;
      }
      OrtPolicy policy =
          isFromFile || step.equals("open") ? new OrtPolicy(model, folder, device)
              : new OrtPolicy(Files.readAllBytes(model.toPath()), folder, device);
      try {
        take(step, policy, inputs, folder);
      } catch (OrtException failure) {
        System.out.println("error " + failure.getMessage().split("\n")[0]);
      }
    }
  }

  private static void take(String step, OrtPolicy policy, Map<String, OnnxTensor> inputs, File folder)
      throws Exception {
    if (step.equals("open")) {
      try (OrtSession session = policy.open()) {
        session.run(inputs).close();
        System.out.println("open " + policy.getCandidate() + (policy.needsTuning() ? " untuned" : " tuned"));
      }
    } else if (step.equals("forget")) {
      policy.forget();
    } else {
      for (Trial trial : policy.tune(step.equals("tune") ? inputs : dyingIn(step, inputs, folder))) {
        System.out.println(trial.getCandidate() + " " + trial.getStatus());
      }
    }
  }

  /** Ends the process inside run(), as a native crash does, once that candidate's marker is on the disk. */
  @SuppressWarnings("serial")
  private static Map<String, OnnxTensor> dyingIn(String candidate, Map<String, OnnxTensor> inputs, File folder) {
    return new HashMap<String, OnnxTensor>(inputs) {
      @Override
      public Set<Map.Entry<String, OnnxTensor>> entrySet() {
        for (File marker : folder.listFiles((ignored, name) -> name.endsWith(".running"))) {
          if (marker.length() == candidate.length()) {
            Runtime.getRuntime().halt(139);
          }
        }
        return super.entrySet();
      }
    };
  }

  private static OnnxTensor tensor(long[] shape) throws OrtException {
    float[] values = new float[(int) Arrays.stream(shape).reduce(1, Math::multiplyExact)];
    for (int i = 0; i < values.length; i++) {
      values[i] = (float) Math.sin(i) * 2;
    }
    return OnnxTensor.createTensor(OrtEnvironment.getEnvironment(), FloatBuffer.wrap(values), shape);
  }
}
