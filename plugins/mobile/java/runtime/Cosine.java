package ortpolicy;

import java.util.function.IntToDoubleFunction;

/** The cosine of each item of an output: as it is, and without the offset that a row's values share. */
final class Cosine {
  // Logits that stand for "never", unless the two sides disagree.
  private static final double MASKED = -900;
  private static final double MAY_BE_MASKED = -50;
  private static final double ROUNDING = 1e-5;

  private final IntToDoubleFunction wanted;
  private final IntToDoubleFunction got;
  private final int size;
  private final int item;
  private final int row;
  private final int stride; // between the values of one row
  private final double atol;

  /** The first of several axes is the batch. A vector is one item. */
  Cosine(IntToDoubleFunction wanted, IntToDoubleFunction got, int size, long[] shape, double atol) {
    this.wanted = wanted;
    this.got = got;
    this.size = size;
    this.atol = atol;
    boolean hasBatch = shape != null && shape.length > 1;
    item = hasBatch ? size / (int) shape[0] : size;
    if (hasBatch && hasClassesFirst(shape)) {
      row = (int) shape[1];
      stride = item / row;
    } else {
      row = hasBatch && shape[shape.length - 1] > 1 ? (int) shape[shape.length - 1] : item;
      stride = 1;
    }
  }

  /** Whether it is a batch of maps with their channels first, and those are not an image's colours. */
  private static boolean hasClassesFirst(long[] shape) {
    boolean isFirst = shape.length == 4 && shape[1] != shape[2] && (shape[2] == shape[3] || shape[1] < shape[3]);
    return isFirst && shape[1] != 1 && shape[1] != 3 && shape[1] != 4;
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
    for (int number = 0; number < item / row; number++) {
      int from = start + (stride == 1 ? number * row : number);
      double[] means = means(from, hasUnmasked);
      for (int i = from; i < from + row * stride; i += stride) {
        if (counts(i, hasUnmasked)) {
          double theirs = wanted.applyAsDouble(i);
          double ours = got.applyAsDouble(i);
          error = Math.max(error, Math.abs(theirs - ours));
          smallest = Math.min(smallest, Math.abs(theirs));
          plain.add(theirs, ours);
          centred.add(theirs - means[0], ours - means[1]);
        }
      }
    }
    if (item == 2) { // they would keep only their sign; beside a 1, their distance counts
      centred.add(1, 1);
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
    for (int i = from; i < from + row * stride; i += stride) {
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
    double gap = Math.abs(theirs - got.applyAsDouble(index));
    boolean isMasked = (theirs < MAY_BE_MASKED && gap == 0) || (theirs < MASKED && gap <= -0.01 * theirs);
    return Double.isFinite(theirs) && !(skipsMasked && isMasked);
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
