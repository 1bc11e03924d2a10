package ortpolicy;

import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;

/**
 * How far each element of an output may be from its reference, by the rule of the Python library.
 *
 * <p>An element is judged by its own size. One near zero is what is left of a difference between larger numbers, so it
 * is judged by the typical size of the values around it.
 */
final class Tolerance {
  /** A jump in size by this factor sets masks and coordinates apart from the values below it. */
  private static final double GAP = 10;
  /** A value of this size says nothing of how tiny the others are. */
  private static final double MASK = 1e3;
  private static final double DISCOUNT = 30;

  private final Accuracy.Output reference;
  private final double atol;
  private final double rtol;
  private final List<Axis> axes = new ArrayList<>();
  private double overallMedian = Double.NaN;

  Tolerance(Accuracy.Output reference, double atol, double rtol) {
    this.reference = reference;
    this.rtol = rtol;
    double peak = 0;
    for (int i = 0; i < reference.size; i++) {
      peak = Math.max(peak, sizeAt(i) < MASK ? sizeAt(i) : 0);
    }
    // Capped, so that an output of tiny values cannot be answered with zeros.
    this.atol = peak > 0 ? Math.min(atol, peak / 10) : atol;
  }

  /** Most elements pass by their own size, which spares the phone a sorted copy of the output. */
  boolean allows(int index, double error) {
    return error <= atol + rtol * sizeAt(index) || error <= allowedAt(index);
  }

  double allowedAt(int index) {
    double size = sizeAt(index);
    double typical = typicalSizeAt(index);
    // Values far larger than itself, such as the coordinates in a row of one detection, count for less.
    double floor = Math.min(typical, Math.max(GAP * size, Math.max(1, typical / DISCOUNT)));
    return atol + rtol * Math.max(size, floor);
  }

  private double sizeAt(int index) {
    double value = reference.floats.applyAsDouble(index);
    return Double.isFinite(value) ? Math.abs(value) : 0;
  }

  /** The least of the medians of the slices that it lies in, so a score is not judged by the coordinates beside it. */
  private double typicalSizeAt(int index) {
    if (Double.isNaN(overallMedian)) {
      overallMedian = medianBelowGap();
      findAxes();
    }
    double typical = overallMedian;
    for (Axis axis : axes) {
      typical = Math.min(typical, axis.medianAt(index));
    }
    return typical;
  }

  /** Leaves out all above the first gap, since masks may be most of an output. Gaps below 1 mean nothing. */
  private double medianBelowGap() {
    double[] sizes = new double[reference.size];
    Arrays.setAll(sizes, this::sizeAt);
    Arrays.sort(sizes);
    int count = 1;
    while (count < sizes.length && sizes[count] <= GAP * Math.max(sizes[count - 1], 1)) {
      count++;
    }
    return median(sizes, count);
  }

  private void findAxes() {
    int stride = reference.size;
    for (long length : reference.shape) {
      stride /= (int) length;
      if (1 < length && length < reference.size) {
        axes.add(new Axis((int) length, stride));
      }
    }
  }

  private static double median(double[] sorted, int count) {
    return (sorted[(count - 1) / 2] + sorted[count / 2]) / 2;
  }

  /** The median size of each slice across one axis. */
  private final class Axis {
    private final int stride;
    private final double[] medians;

    Axis(int length, int stride) {
      this.stride = stride;
      medians = new double[length];
      double[] slice = new double[reference.size / length];
      for (int position = 0; position < length; position++) {
        for (int i = 0; i < slice.length; i++) {
          slice[i] = sizeAt((i / stride * length + position) * stride + i % stride);
        }
        Arrays.sort(slice);
        medians[position] = median(slice, slice.length);
      }
    }

    double medianAt(int index) {
      return medians[index / stride % medians.length];
    }
  }
}
