package ortpolicy;

import java.util.List;
import java.util.Locale;

/** What became of one candidate. */
public final class Trial {
  private final String candidate;
  String status;
  String reason;
  double latency = Double.NaN;
  double cost = Double.NaN;

  Trial(String candidate, String status, String reason) {
    this.candidate = candidate;
    this.status = status;
    this.reason = reason;
  }

  public String getCandidate() {
    return candidate;
  }

  /** As in the Python library: chosen, slower, wrong_output, crashed, and so on. */
  public String getStatus() {
    return status;
  }

  public String getReason() {
    return reason;
  }

  /** NaN where it was not timed. */
  public double getLatencyMillis() {
    return latency * 1e3;
  }

  @Override
  public String toString() {
    String time = Double.isNaN(latency) ? "" : String.format(Locale.ROOT, " at %.3g ms", latency * 1e3);
    return candidate + " " + status + time + ": " + reason;
  }

  /** The name of the candidate that was chosen, or null. */
  static String winner(List<Trial> trials) {
    return trials.stream().filter(Trial::isChosen).map(Trial::getCandidate).findFirst().orElse(null);
  }

  boolean isChosen() {
    return status.equals("chosen");
  }

  /** Ends a trial with a status. */
  static final class Rejected extends Exception {
    private static final long serialVersionUID = 1;
    final String status;

    Rejected(String status, String reason) {
      super(reason);
      this.status = status;
    }
  }
}
