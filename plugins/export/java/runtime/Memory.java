package ortpolicy;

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

/** The saved trials of one key, and a marker for each candidate that the process did not survive. */
final class Memory {
  private static final int FORMAT = 1;

  private final File folder;
  private final String prefix;

  Memory(File folder, String key) {
    this.folder = folder;
    this.prefix = "ort-policy-" + fileName(key);
  }

  /** Null where there are none, or they are damaged or of a newer format. */
  List<Trial> load() {
    try (DataInputStream in = new DataInputStream(new FileInputStream(file("trials")))) {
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
    try (FileOutputStream stream = create(file("partial"))) {
      DataOutputStream out = new DataOutputStream(stream);
      out.writeInt(FORMAT);
      out.writeInt(trials.size());
      for (Trial trial : trials) {
        out.writeUTF(trial.getCandidate());
        out.writeUTF(trial.status);
        out.writeUTF(trial.reason.substring(0, Math.min(trial.reason.length(), 1000)));
        out.writeDouble(trial.latency);
      }
      out.writeInt(FORMAT);
      stream.getFD().sync();
    }
    discardTrials();
    if (!file("partial").renameTo(file("trials"))) {
      throw new IOException("cannot write " + file("trials"));
    }
  }

  boolean isOlderThan(long millis) {
    return Math.abs(System.currentTimeMillis() - file("trials").lastModified()) > millis;
  }

  void discardTrials() {
    file("trials").delete();
  }

  /** On the disk before the risk is taken: a driver can bring the whole phone down. */
  void mark(String candidate) throws IOException, Trial.Rejected {
    if (isMarked(candidate)) {
      throw new Trial.Rejected("crashed", "the app died while it ran, so it is not tried again");
    }
    try (FileOutputStream stream = create(marker(candidate))) {
      stream.write(candidate.getBytes(StandardCharsets.UTF_8));
      stream.getFD().sync();
    } catch (IOException failure) {
      unmark(candidate);
      throw failure;
    }
  }

  void unmark(String candidate) {
    marker(candidate).delete();
  }

  boolean isMarked(String candidate) {
    return marker(candidate).exists();
  }

  void clear() {
    File[] files = folder.listFiles((ignored, name) -> name.startsWith(prefix));
    for (File file : files == null ? new File[0] : files) {
      file.delete();
    }
  }

  private FileOutputStream create(File file) throws IOException {
    folder.mkdirs();
    return new FileOutputStream(file);
  }

  private File marker(String candidate) {
    return file(fileName(candidate) + ".running");
  }

  private File file(String suffix) {
    return new File(folder, prefix + "." + suffix);
  }

  private static String fileName(String text) {
    return UUID.nameUUIDFromBytes(text.getBytes(StandardCharsets.UTF_8)).toString();
  }
}
