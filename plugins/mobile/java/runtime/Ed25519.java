package ortpolicy;

import static java.math.BigInteger.ONE;
import static java.math.BigInteger.ZERO;

import java.math.BigInteger;
import java.security.MessageDigest;
import java.security.NoSuchAlgorithmException;
import java.util.Arrays;

/**
 * Verifies Ed25519 signatures (RFC 8032, section 5.1), which Android cannot do before API 33. It handles no secret, so
 * it need not run in constant time. A point is {X, Y, Z, T} in extended coordinates.
 */
final class Ed25519 {
  private static final BigInteger P = ONE.shiftLeft(255).subtract(BigInteger.valueOf(19));
  private static final BigInteger ORDER =
      ONE.shiftLeft(252).add(new BigInteger("27742317777372353535851937790883648493"));
  private static final BigInteger D = divide(BigInteger.valueOf(-121665), BigInteger.valueOf(121666));
  private static final BigInteger ROOT_OF_MINUS_ONE = BigInteger.valueOf(2).modPow(P.shiftRight(2), P);
  private static final BigInteger[] BASE = decode(divide(BigInteger.valueOf(4), BigInteger.valueOf(5)));

  private Ed25519() {}

  static boolean verify(byte[] key, byte[] message, byte[] signature) {
    if (key.length != 32 || signature.length != 64) {
      return false;
    }
    byte[] r = Arrays.copyOfRange(signature, 0, 32);
    BigInteger s = littleEndian(Arrays.copyOfRange(signature, 32, 64));
    BigInteger[] a = decode(littleEndian(key));
    if (a == null || s.compareTo(ORDER) >= 0) {
      return false;
    }
    BigInteger k = littleEndian(sha512(r, key, message)).mod(ORDER);
    BigInteger[] minusA = {a[0].negate(), a[1], a[2], a[3].negate()};
    // [s]B - [k]A has to be R.
    BigInteger[] sum = {ZERO, ONE, ONE, ZERO};
    for (int bit = ORDER.bitLength() - 1; bit >= 0; bit--) {
      sum = add(sum, sum);
      sum = s.testBit(bit) ? add(sum, BASE) : sum;
      sum = k.testBit(bit) ? add(sum, minusA) : sum;
    }
    return encode(sum).equals(littleEndian(r));
  }

  static byte[] sha512(byte[]... parts) {
    try {
      MessageDigest digest = MessageDigest.getInstance("SHA-512");
      Arrays.stream(parts).forEach(digest::update);
      return digest.digest();
    } catch (NoSuchAlgorithmException impossible) {
      throw new AssertionError(impossible);
    }
  }

  /** The letters are those of the RFC. */
  private static BigInteger[] add(BigInteger[] p, BigInteger[] q) {
    BigInteger a = times(p[1].subtract(p[0]), q[1].subtract(q[0]));
    BigInteger b = times(p[1].add(p[0]), q[1].add(q[0]));
    BigInteger c = times(times(p[3], q[3]), D.shiftLeft(1));
    BigInteger d = times(p[2], q[2].shiftLeft(1));
    BigInteger e = b.subtract(a);
    BigInteger f = d.subtract(c);
    BigInteger g = d.add(c);
    BigInteger h = b.add(a);
    return new BigInteger[] {times(e, f), times(g, h), times(f, g), times(e, h)};
  }

  private static BigInteger encode(BigInteger[] point) {
    BigInteger y = divide(point[1], point[2]);
    return divide(point[0], point[2]).testBit(0) ? y.setBit(255) : y;
  }

  /** Null where the number is not the canonical encoding of a point. */
  private static BigInteger[] decode(BigInteger encoded) {
    boolean isOdd = encoded.testBit(255);
    BigInteger y = encoded.clearBit(255);
    BigInteger square = divide(times(y, y).subtract(ONE), times(D, times(y, y)).add(ONE));
    BigInteger x = square.modPow(P.shiftRight(3).add(ONE), P);
    if (!times(x, x).equals(square)) {
      x = times(x, ROOT_OF_MINUS_ONE);
    }
    if (y.compareTo(P) >= 0 || !times(x, x).equals(square) || (isOdd && x.signum() == 0)) {
      return null;
    }
    x = x.testBit(0) == isOdd ? x : P.subtract(x);
    return new BigInteger[] {x, y, ONE, times(x, y)};
  }

  private static BigInteger times(BigInteger a, BigInteger b) {
    return a.multiply(b).mod(P);
  }

  private static BigInteger divide(BigInteger a, BigInteger b) {
    return times(a, b.modInverse(P));
  }

  private static BigInteger littleEndian(byte[] bytes) {
    byte[] reversed = new byte[bytes.length];
    for (int i = 0; i < bytes.length; i++) {
      reversed[i] = bytes[bytes.length - 1 - i];
    }
    return new BigInteger(1, reversed);
  }
}
