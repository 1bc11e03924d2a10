package ortpolicy;

import java.nio.file.Files;
import java.nio.file.Paths;
import java.util.stream.IntStream;

/** Prints, for each signed rules file, which of 2,000 installations it reaches. */
final class Shares {
  public static void main(String[] arguments) throws Exception {
    for (String path : arguments) {
      SignedRules rules = new SignedRules(new String(Files.readAllBytes(Paths.get(path)), "UTF-8"));
      IntStream.range(0, 2000).filter(id -> rules.reaches("" + id)).forEach(id -> System.out.print(id + " "));
      System.out.println();
    }
  }
}
