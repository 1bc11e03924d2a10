package ortpolicy;

import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.util.Arrays;
import java.util.List;

/**
 * A rules file that one of the app's keys has signed.
 *
 * <p>It is the line `ort-policy-rules 2 SIGNATURE,... SEQUENCE SHARE`, then a whole file of version 1. Each signature
 * is in hex, and covers all other words, joined by single spaces. So white space does not count. The signed bytes of a
 * fleet's manifest begin with another word, so neither signature can stand for the other.
 */
final class SignedRules {
  private static final String HEADER = "ort-policy-rules 2 ";
  private static final int MOST_SIGNATURES = 8;

  /** Higher for a newer file. */
  final long sequence;
  /** The file of version 1. */
  final String rules;

  final String checksum;
  final String signedText;
  private final double share;

  /** Throws a RuntimeException that says why, unless a signature holds. */
  SignedRules(String text) {
    Term.expect(isSigned(text), "this is not a signed rules file, and this app takes no other");
    List<String> words = Term.words(text);
    String[] signatures = words.remove(2).split(",");
    signedText = Term.join(words);
    Term.expect(signatures.length <= MOST_SIGNATURES, "the rules have more than 8 signatures");
    Term.expect(
        Arrays.stream(signatures).anyMatch(this::holds), "the rules were changed, or no key of this app signed them");
    sequence = Long.parseLong(words.get(2));
    share = Double.parseDouble(words.get(3));
    rules = Term.join(words.subList(4, words.size()));
    checksum = words.get(6);
  }

  static boolean isSigned(String text) {
    return Term.join(Term.words(text)).startsWith(HEADER);
  }

  /** A phone's place depends on the rules and not on the share, so a wider share keeps those that were in. */
  boolean reaches(String installationId) {
    if (share >= 1) {
      return true;
    }
    Term.expect(installationId != null, "the rules are a canary, so updateRules needs the installation's id");
    byte[] hash = Ed25519.sha512((checksum + "\0" + installationId).getBytes(StandardCharsets.UTF_8));
    return (ByteBuffer.wrap(hash).getLong() >>> 11) / 0x1p53 < share;
  }

  private boolean holds(String signature) {
    byte[] message = signedText.getBytes(StandardCharsets.UTF_8);
    return signature.matches("[0-9a-f]{128}")
        && Arrays.stream(Rules.KEYS).anyMatch(key -> Ed25519.verify(fromHex(key), message, fromHex(signature)));
  }

  static byte[] fromHex(String hex) {
    byte[] bytes = new byte[hex.length() / 2];
    for (int i = 0; i < bytes.length; i++) {
      bytes[i] = (byte) Integer.parseInt(hex.substring(2 * i, 2 * i + 2), 16);
    }
    return bytes;
  }
}
