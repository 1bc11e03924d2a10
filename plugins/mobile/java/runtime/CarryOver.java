package ortpolicy;

import java.io.DataInputStream;
import java.io.File;
import java.io.FileInputStream;
import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.util.Arrays;
import java.util.List;

/**
 * The choices and crashes that the first runtime saved, by the candidate's name.
 *
 * <p>Its files do not tell their model or build. So a crash counts for every model in the folder, until the build
 * changes. A choice is only the first to be tried: nothing opens it before it has passed a trial.
 */
final class CarryOver {
  private static final String KEY = "ort-policy-[0-9a-f-]{36}";
  private static final int LONGEST_NAME = 4096;

  private final File folder;
  private final String prefix;

  CarryOver(File folder, String build) {
    this.folder = folder;
    this.prefix = "ort-policy-" + Memory.fileName(build) + ".";
  }

  /** Renames the first runtime's files. They are stale once a later runtime has tuned in the folder. */
  void migrate() {
    File[] files = folder.listFiles();
    if (files == null || Arrays.stream(files).anyMatch(file -> file.getName().matches(KEY + "\\..+\\.trials"))) {
      return;
    }
    for (File file : files) {
      if (file.getName().matches(KEY + "\\.trials")) {
        List<Trial> trials = Memory.read(file);
        move(file, trials == null ? null : Trial.winner(trials), ".chosen");
      } else if (file.getName().matches(KEY + "\\..+\\.running")) {
        move(file, markedName(file), ".crashed");
      }
    }
  }

  boolean hasCrashed(Candidate candidate) {
    return file(candidate.name, ".crashed").exists();
  }

  /** The earliest of these candidates that was chosen, or null. Each choice is given once. */
  Candidate takeChoice(List<Candidate> candidates) {
    for (Candidate candidate : candidates) {
      if (file(candidate.name, ".chosen").delete()) {
        return candidate;
      }
    }
    return null;
  }

  void clear() {
    Memory.deleteAll(folder, prefix);
  }

  /** The CPU serves in any case, so nothing about it carries over. */
  private void move(File file, String name, String suffix) {
    if (name != null && !name.equals(Policy.CPU)) {
      file.renameTo(file(name, suffix));
    }
  }

  private File file(String name, String suffix) {
    return new File(folder, prefix + Memory.fileName(name) + suffix);
  }

  /** Null for a later runtime's marker, which is named after the candidate's settings too. */
  private static String markedName(File marker) {
    byte[] data = new byte[(int) Math.min(marker.length(), LONGEST_NAME)];
    try (DataInputStream in = new DataInputStream(new FileInputStream(marker))) {
      in.readFully(data);
    } catch (IOException unreadable) {
      return null;
    }
    String name = new String(data, StandardCharsets.UTF_8);
    return marker.getName().endsWith("." + Memory.fileName(name) + ".running") ? name : null;
  }
}
