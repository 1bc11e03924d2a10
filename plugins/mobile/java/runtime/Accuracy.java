package ortpolicy;

import ai.onnxruntime.OnnxJavaType;
import ai.onnxruntime.OnnxMap;
import ai.onnxruntime.OnnxSequence;
import ai.onnxruntime.OnnxTensor;
import ai.onnxruntime.OnnxValue;
import ai.onnxruntime.OrtException;
import ai.onnxruntime.OrtSession;
import java.nio.DoubleBuffer;
import java.nio.FloatBuffer;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.TreeMap;
import java.util.function.IntToDoubleFunction;
import java.util.stream.IntStream;

/** A bound on how far a candidate's outputs may be from the CPU's. */
final class Accuracy {
  private static final Accuracy UNCHECKED = new Accuracy(0, 0, Double.NaN);
  private static final Accuracy DEFAULT = new Accuracy(1e-4, 1e-3, Double.NaN);

  private final double atol;
  private final double rtol;
  private final double minCosine;

  private Accuracy(double atol, double rtol, double minCosine) {
    this.atol = atol;
    this.rtol = rtol;
    this.minCosine = minCosine;
  }

  static Accuracy read(Term bound) {
    switch (bound.name) {
      case "unchecked":
        return UNCHECKED;
      case "within":
        return new Accuracy(bound.number(0), bound.number(1), Double.NaN);
      case "cosine":
        return new Accuracy(bound.number(1), 0, bound.number(0));
      default:
        throw Term.unknown("the bound " + bound.name);
    }
  }

  /** An output that differs between two runs of the CPU is random: only its type and finiteness count. */
  static void markRandom(List<Output> first, List<Output> second) {
    for (int i = 0; i < first.size(); i++) {
      first.get(i).isRandom = first.size() != second.size() || DEFAULT.fault(first.get(i), second.get(i)) != null;
    }
  }

  void check(List<Output> wanted, List<Output> got) throws Trial.Rejected {
    for (int i = 0; this != UNCHECKED && i < wanted.size(); i++) {
      String fault = wanted.size() == got.size() ? fault(wanted.get(i), got.get(i)) : "has other items";
      if (fault != null) {
        throw new Trial.Rejected("wrong_output", "output " + wanted.get(i).name + " " + fault);
      }
    }
  }

  private String fault(Output wanted, Output got) {
    if (wanted.type != got.type) {
      return "is of another type";
    }
    if (wanted.isRandom) {
      return wanted.isFinite() && !got.isFinite() ? "has NaN or infinity" : null;
    }
    if (!Arrays.equals(wanted.shape, got.shape) || !Objects.deepEquals(wanted.exact, got.exact)) {
      return "has another shape, or other values";
    }
    for (int i = 0; i < wanted.size; i++) {
      double theirs = wanted.floats.applyAsDouble(i);
      double ours = got.floats.applyAsDouble(i);
      if (!(Double.isFinite(theirs) && Double.isFinite(ours)) && Double.compare(theirs, ours) != 0) {
        return "has NaN or infinity in other places than the reference";
      }
    }
    if (Double.isNaN(minCosine) || wanted.size == 0) {
      return elementFault(wanted, got);
    }
    Cosine cosine = new Cosine(wanted.floats, got.floats, wanted.size, wanted.shape, atol);
    if (cosine.isBlind()) {
      String fault = DEFAULT.elementFault(wanted, got);
      return fault == null ? null : fault + ", and min_cosine cannot see damage in a single score";
    }
    double least = cosine.least();
    return least < minCosine ? "has cosine " + (float) least : null;
  }

  private String elementFault(Output wanted, Output got) {
    Tolerance tolerance = new Tolerance(wanted, atol, rtol);
    for (int i = 0; i < wanted.size; i++) {
      double theirs = wanted.floats.applyAsDouble(i);
      double error = Math.abs(theirs - got.floats.applyAsDouble(i));
      if (Double.isFinite(theirs) && !tolerance.allows(i, error)) {
        return "differs by " + (float) error + " at element " + i + ", where " + (float) tolerance.allowedAt(i) + " is allowed";
      }
    }
    return null;
  }

  /** A copy of one tensor or map, which outlives its session. */
  static final class Output {
    String name;
    OnnxJavaType type;
    long[] shape = {};
    int size;
    IntToDoubleFunction floats;
    Object exact;
    boolean isRandom;

    static List<Output> of(OrtSession.Result result) throws OrtException {
      List<Output> outputs = new ArrayList<>();
      for (Map.Entry<String, OnnxValue> entry : result) {
        add(entry.getKey(), entry.getValue(), outputs);
      }
      return outputs;
    }

    boolean isFinite() {
      return IntStream.range(0, size).allMatch(i -> Double.isFinite(floats.applyAsDouble(i)));
    }

    private static void add(String name, OnnxValue value, List<Output> outputs) throws OrtException {
      if (value instanceof OnnxSequence) {
        for (OnnxValue item : ((OnnxSequence) value).getValue()) {
          try (OnnxValue owned = item) {
            add(name, owned, outputs);
          }
        }
        return;
      }
      Output output = new Output();
      output.name = name;
      if (value instanceof OnnxTensor) {
        output.copy((OnnxTensor) value);
      } else if (value instanceof OnnxMap) {
        Map<Object, Object> map = new TreeMap<>(((OnnxMap) value).getValue());
        boolean scores = map.values().stream().allMatch(item -> item instanceof Number);
        output.exact = scores ? map.keySet() : map;
        Object[] values = map.values().toArray();
        output.size = scores ? values.length : 0;
        output.floats = i -> ((Number) values[i]).doubleValue();
      }
      outputs.add(output);
    }

    private void copy(OnnxTensor tensor) throws OrtException {
      type = tensor.getInfo().type;
      shape = tensor.getInfo().getShape();
      FloatBuffer singles = tensor.getFloatBuffer();
      DoubleBuffer doubles = tensor.getDoubleBuffer();
      if (singles != null) {
        size = singles.remaining();
        floats = singles::get;
      } else if (doubles != null) {
        size = doubles.remaining();
        floats = doubles::get;
      } else {
        exact = type == OnnxJavaType.STRING ? tensor.getValue() : tensor.getByteBuffer();
      }
    }
  }
}
