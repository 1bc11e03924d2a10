package ortpolicy;

import java.util.Scanner;

/** Reads KEY,MESSAGE,SIGNATURE in hex from each line, and prints whether the signature holds. */
final class Signatures {
  public static void main(String[] arguments) {
    for (Scanner in = new Scanner(System.in); in.hasNextLine(); ) {
      String[] hex = in.nextLine().split(",", -1);
      System.out.println(
          Ed25519.verify(SignedRules.fromHex(hex[0]), SignedRules.fromHex(hex[1]), SignedRules.fromHex(hex[2])));
    }
  }
}
