package ortpolicy;

import java.util.function.IntToDoubleFunction;

/** The cosine of each item of an output: as it is, and without the offset that a row's values share. */
final class Cosine {
  private static final double MASKED = -5e3; // a logit below this stands for "never"
  private static final double ROUNDING = 1e-5;

  private final IntToDoubleFunction wanted;
  private final IntToDoubleFunction got;
  private final int size;
  private final int item;
  private final int row;
  private final double atol;

  /** The first of several axes is the batch. A vector is one item. */
  Cosine(IntToDoubleFunction wanted, IntToDoubleFunction got, int size, long[] shape, double atol) {
    this.wanted = wanted;
    this.got = got;
    this.size = size;
    this.atol = atol;
    boolean hasBatch = shape != null && shape.length > 1;
    item = hasBatch ? size / (int) shape[0] : size;
    row = hasBatch && shape[shape.length - 1] > 2 ? (int) shape[shape.length - 1] : item;
  }

  /** A single score has no direction but its sign. */
  boolean isBlind() {
    return item == 1;
  }

  double least() {
    double least = 1;
    for (int start = 0; start < size; start += item) {
      least = Math.min(least, ofItem(start));
    }
    return least;
  }

  private double ofItem(int start) {
    boolean hasUnmasked = false;
    for (int i = start; i < start + item; i++) {
      hasUnmasked |= counts(i, true);
    }
    Sums plain = new Sums();
    Sums centred = new Sums();
    double error = 0;
    double smallest = Double.POSITIVE_INFINITY;
    for (int from = start; from < start + item; from += row) {
      double[] means = means(from, hasUnmasked);
      for (int i = from; i < from + row; i++) {
        if (counts(i, hasUnmasked)) {
          double theirs = wanted.applyAsDouble(i);
          double ours = got.applyAsDouble(i);
          error = Math.max(error, Math.abs(theirs - ours));
          smallest = Math.min(smallest, Math.abs(theirs));
          plain.add(theirs, ours);
          // Around their own means, two values keep only their sign.
          centred.add(theirs - means[0], ours - means[item == 2 ? 0 : 1]);
        }
      }
    }
    if (error == 0 || plain.theirSquares == 0) {
      return error <= atol ? 1 : 0;
    }
    boolean isFlat = centred.theirSquares == 0 || error <= ROUNDING * smallest;
    return isFlat ? plain.cosine() : Math.min(plain.cosine(), centred.cosine());
  }

  private double[] means(int from, boolean skipsMasked) {
    double theirs = 0;
    double ours = 0;
    int count = 0;
    for (int i = from; i < from + row; i++) {
      if (counts(i, skipsMasked)) {
        theirs += wanted.applyAsDouble(i);
        ours += got.applyAsDouble(i);
        count++;
      }
    }
    return new double[] {theirs / Math.max(1, count), ours / Math.max(1, count)};
  }

  private boolean counts(int index, boolean skipsMasked) {
    double theirs = wanted.applyAsDouble(index);
    return Double.isFinite(theirs) && !(skipsMasked && theirs < MASKED && got.applyAsDouble(index) < MASKED);
  }

  private static final class Sums {
    double product;
    double theirSquares;
    double ourSquares;

    void add(double theirs, double ours) {
      product += theirs * ours;
      theirSquares += theirs * theirs;
      ourSquares += ours * ours;
    }

    double cosine() {
      return ourSquares > 0 ? product / Math.sqrt(ourSquares * theirSquares) : 0;
    }
  }
}
