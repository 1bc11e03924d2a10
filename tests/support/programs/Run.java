import ai.onnxruntime.*;
import java.nio.*;
import java.nio.file.*;
import java.util.*;

/** As run.cjs, on the Java jar. */
public class Run {
  public static void main(String[] arguments) throws Exception {
    OrtEnvironment environment = OrtEnvironment.getEnvironment();
    Map<OrtSession, Map<String, OnnxTensor>> feeds = new LinkedHashMap<>();
    for (String job : Arrays.copyOfRange(arguments, 1, arguments.length)) {
      List<String> lines = Files.readAllLines(Path.of(job, "job.txt"));
      Map<String, OnnxTensor> feed = new HashMap<>();
      for (int index = 1; index < lines.size(); index++) {
        String[] words = lines.get(index).split(" ");
        long[] shape = Arrays.stream(words, 2, words.length).mapToLong(Long::parseLong).toArray();
        byte[] bytes = Files.readAllBytes(Path.of(job, (index - 1) + ".bin"));
        ByteBuffer data = ByteBuffer.wrap(bytes).order(ByteOrder.nativeOrder());
        feed.put(
            words[0],
            words[1].equals("int64")
                ? OnnxTensor.createTensor(environment, data.asLongBuffer(), shape)
                : OnnxTensor.createTensor(environment, data.asFloatBuffer(), shape));
      }
      OrtSession session = environment.createSession(lines.get(0), new OrtSession.SessionOptions());
      try (OrtSession.Result result = session.run(feed)) {
        Files.write(Path.of(job, "output.bin"), ((OnnxTensor) result.get(0)).getByteBuffer().array());
      }
      feeds.put(session, feed);
    }
    for (int round = 0; round < Integer.parseInt(arguments[0]); round++) {
      for (OrtSession session : feeds.keySet()) {
        Thread.sleep(100); // the other session's threads stop spinning
        session.run(feeds.get(session)).close();
        long started = System.nanoTime();
        for (int count = 0; count < 3; count++) session.run(feeds.get(session)).close();
        System.out.print((System.nanoTime() - started) / 3e6 + " ");
      }
      System.out.println();
    }
  }
}
