package ortpolicy;

import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Paths;
import java.util.Collections;
import java.util.List;

/** Reads a file of terms (case (within ATOL RTOL) (shape ...) (wanted ...) (got ...)), and prints each verdict. */
final class Verdicts {
  public static void main(String[] arguments) throws Exception {
    String text = new String(Files.readAllBytes(Paths.get(arguments[0])), StandardCharsets.UTF_8);
    for (Term row : Term.read(text).parts) {
      Term shape = row.parts.get(1);
      try {
        Accuracy.read(row.parts.get(0)).check(output(shape, row.parts.get(2)), output(shape, row.parts.get(3)));
        System.out.println("passed");
      } catch (Trial.Rejected rejection) {
        System.out.println(rejection.status);
      }
    }
  }

  private static List<Accuracy.Output> output(Term shape, Term values) {
    Accuracy.Output output = new Accuracy.Output();
    output.shape = shape.words.stream().mapToLong(Long::parseLong).toArray();
    output.size = values.words.size();
    output.floats = values::number;
    return Collections.singletonList(output);
  }
}
