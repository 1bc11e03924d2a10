package ortpolicy;

import java.io.ByteArrayOutputStream;
import java.io.DataInputStream;
import java.io.DataOutputStream;
import java.io.File;
import java.io.FileInputStream;
import java.io.FileOutputStream;
import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.List;
import java.util.UUID;

/**
 * For one model on one build: the saved trials of a plan, and a marker for each candidate that the process did not
 * survive. All plans share the markers.
 */
final class Memory {
  private static final int FORMAT = 1;

  final CarryOver carriedOver;
  private final File folder;
  private final String prefix;
  private final File saved;

  Memory(File folder, String model, String build, String plan) {
    this.carriedOver = new CarryOver(folder, build);
    this.folder = folder;
    this.prefix = "ort-policy-" + fileName(model + "\n" + build);
    this.saved = new File(folder, prefix + "." + fileName(plan) + ".trials");
  }

  List<Trial> load() {
    return read(saved);
  }

  /** The trials in a file. Null where there are none, or they are damaged or of a newer format. */
  static List<Trial> read(File file) {
    try (DataInputStream in = new DataInputStream(new FileInputStream(file))) {
      if (in.readInt() != FORMAT) {
        return null;
      }
      List<Trial> trials = new ArrayList<>();
      for (int left = in.readInt(); left > 0; left--) {
        Trial trial = new Trial(in.readUTF(), in.readUTF(), in.readUTF());
        trial.latency = in.readDouble();
        trials.add(trial);
      }
      return in.readInt() == FORMAT ? trials : null;
    } catch (IOException absentOrDamaged) {
      return null;
    }
  }

  void save(List<Trial> trials) throws IOException {
    ByteArrayOutputStream data = new ByteArrayOutputStream();
    DataOutputStream out = new DataOutputStream(data);
    out.writeInt(FORMAT);
    out.writeInt(trials.size());
    for (Trial trial : trials) {
      out.writeUTF(trial.getCandidate());
      out.writeUTF(trial.status);
      out.writeUTF(trial.reason.substring(0, Math.min(trial.reason.length(), 1000)));
      out.writeDouble(trial.latency);
    }
    out.writeInt(FORMAT);
    replace(saved, data.toByteArray());
  }

  /** Writes a file whole or not at all, and returns once it is on the disk. */
  static void replace(File file, byte[] data) throws IOException {
    File partial = new File(file + ".partial");
    write(partial, data);
    // Only Windows needs the deletion.
    if (!partial.renameTo(file) && !(file.delete() && partial.renameTo(file))) {
      throw new IOException("cannot write " + file);
    }
  }

  boolean isOlderThan(long millis) {
    return Math.abs(System.currentTimeMillis() - saved.lastModified()) > millis;
  }

  void discardTrials() {
    saved.delete();
  }

  /** On the disk before the risk is taken: a driver can bring the whole phone down. */
  void mark(Candidate candidate) throws IOException, Trial.Rejected {
    if (isMarked(candidate)) {
      throw new Trial.Rejected("crashed", "the app died while it ran, so it is not tried again");
    }
    try {
      write(marker(candidate), candidate.name.getBytes(StandardCharsets.UTF_8));
    } catch (IOException failure) {
      unmark(candidate);
      throw failure;
    }
  }

  void unmark(Candidate candidate) {
    marker(candidate).delete();
  }

  boolean isMarked(Candidate candidate) {
    return marker(candidate).exists() || carriedOver.hasCrashed(candidate);
  }

  void clear() {
    deleteAll(folder, prefix);
    carriedOver.clear();
  }

  static void deleteAll(File folder, String prefix) {
    File[] files = folder.listFiles((ignored, name) -> name.startsWith(prefix));
    for (File file : files == null ? new File[0] : files) {
      file.delete();
    }
  }

  private static void write(File file, byte[] data) throws IOException {
    file.getAbsoluteFile().getParentFile().mkdirs();
    try (FileOutputStream stream = new FileOutputStream(file)) {
      stream.write(data);
      stream.getFD().sync();
    }
  }

  private File marker(Candidate candidate) {
    return new File(folder, prefix + "." + fileName(candidate.name + candidate.way) + ".running");
  }

  static String fileName(String text) {
    return UUID.nameUUIDFromBytes(text.getBytes(StandardCharsets.UTF_8)).toString();
  }
}
