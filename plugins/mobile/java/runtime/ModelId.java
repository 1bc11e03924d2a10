package ortpolicy;

import java.io.File;
import java.io.FileInputStream;
import java.io.IOException;
import java.io.InputStream;
import java.nio.charset.StandardCharsets;
import java.util.Set;
import java.util.TreeSet;
import java.util.function.ObjIntConsumer;
import java.util.zip.CRC32;

/** The checksums that tell one model from another. */
final class ModelId {
  /** How protobuf writes the key of an external tensor's path. The path's length follows, then the path. */
  private static final String LOCATION = "\n\blocation\022";

  private static final int LONGEST_ENTRY = 4200;

  /** Of the model's own file, which is what the estimates describe. */
  final String graph;
  /** Of that file and its external data, which is what a trial has checked. */
  final String withData;

  ModelId(byte[] model) {
    CRC32 sum = new CRC32();
    sum.update(model, 0, model.length);
    graph = withData = model.length + ":" + sum.getValue();
  }

  ModelId(File model) throws IOException {
    Set<String> locations = new TreeSet<>();
    StringBuilder window = new StringBuilder();
    graph =
        checksum(
            model,
            (chunk, size) -> {
              window.delete(0, Math.max(0, window.length() - LONGEST_ENTRY));
              window.append(new String(chunk, 0, size, StandardCharsets.ISO_8859_1));
              findLocations(window.toString(), locations);
            });
    StringBuilder all = new StringBuilder(graph);
    for (String location : locations) {
      File data = new File(model.getAbsoluteFile().getParentFile(), location);
      all.append(data.isFile() ? " " + checksum(data, (chunk, size) -> {}) : "");
    }
    withData = all.toString();
  }

  /** Each character is one byte. An entry that is cut off here is whole in the next window. */
  private static void findLocations(String bytes, Set<String> locations) {
    for (int at = bytes.indexOf(LOCATION); at >= 0; at = bytes.indexOf(LOCATION, at + 1)) {
      int start = at + LOCATION.length();
      if (start + 1 < bytes.length()) {
        int length = bytes.charAt(start++);
        if (length >= 128) { // a varint of two bytes
          length = length - 128 + 128 * bytes.charAt(start++);
        }
        if (start + length <= bytes.length()) {
          byte[] path = bytes.substring(start, start + length).getBytes(StandardCharsets.ISO_8859_1);
          locations.add(new String(path, StandardCharsets.UTF_8));
        }
      }
    }
  }

  private static String checksum(File file, ObjIntConsumer<byte[]> onChunk) throws IOException {
    CRC32 sum = new CRC32();
    try (InputStream in = new FileInputStream(file)) {
      byte[] chunk = new byte[1 << 16];
      for (int size = in.read(chunk); size > 0; size = in.read(chunk)) {
        sum.update(chunk, 0, size);
        onChunk.accept(chunk, size);
      }
    }
    return file.length() + ":" + sum.getValue();
  }
}
