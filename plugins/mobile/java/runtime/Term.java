package ortpolicy;

import java.io.UnsupportedEncodingException;
import java.net.URLDecoder;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Iterator;
import java.util.List;
import java.util.Locale;
import java.util.stream.Collectors;
import java.util.zip.CRC32;

/** A part of a rules file: (name word ... (term) ...). Words are percent-encoded. */
final class Term {
  /** No-break and zero-width ones included. */
  static final String SPACES = "[\\s\\p{Z}\\x1c-\\x1f\\x85\u200b\u2060\ufeff]+";

  private static final int DEEPEST = 200;

  final String name;
  final List<String> words = new ArrayList<>();
  final List<Term> parts = new ArrayList<>();

  private Term(String name, Iterator<String> tokens, int depth) {
    this.name = name;
    expect(depth < DEEPEST, "the rules are nested too deeply");
    for (String token = tokens.next(); !token.equals(")"); token = tokens.next()) {
      if (token.equals("(")) {
        parts.add(new Term(tokens.next(), tokens, depth + 1));
      } else {
        words.add(token.equals("''") ? "" : decode(token));
      }
    }
  }

  /** The whole file, named by its checksum. */
  static Term read(String text) {
    List<String> file = words(text);
    expect(file.size() > 2 && file.get(0).equals("ort-policy-rules"), "this is not a rules file");
    expect(file.get(1).equals("1"), "the rules are of version " + file.get(1) + ", which this app cannot read");
    String checksum = file.get(2);
    List<String> body = file.subList(3, file.size());
    CRC32 sum = new CRC32();
    sum.update(join(body).getBytes(StandardCharsets.UTF_8));
    expect(String.format(Locale.ROOT, "%08x", sum.getValue()).equals(checksum), "the rules are damaged or cut short");
    body.add(")");
    return new Term(checksum, body.iterator(), 0);
  }

  /** The words and brackets of a file. White space does not count, since channels change it. */
  static List<String> words(String text) {
    String spaced = text.replace("(", " ( ").replace(")", " ) ").replaceAll(SPACES, " ");
    return new ArrayList<>(Arrays.asList(spaced.trim().split(" ")));
  }

  /** String.join needs API 26. */
  static String join(List<String> words) {
    return words.stream().collect(Collectors.joining(" "));
  }

  static void expect(boolean holds, String otherwise) {
    if (!holds) {
      throw new IllegalArgumentException(otherwise);
    }
  }

  static IllegalArgumentException unknown(String what) {
    return new IllegalArgumentException("the rules use " + what + ", which this app does not know");
  }

  String word(int index) {
    return words.get(index);
  }

  /** A word that has to be one of the choices, which stand between bars. */
  String oneOf(int index, String kind, String choices) {
    if (!word(index).matches(choices)) {
      throw unknown("the " + kind + " " + word(index));
    }
    return word(index);
  }

  double number(int index) {
    return Double.parseDouble(word(index));
  }

  List<String> wordsFrom(int index) {
    return words.subList(index, words.size());
  }

  @Override
  public String toString() {
    return name + words + parts;
  }

  private static String decode(String token) {
    try {
      return URLDecoder.decode(token, "UTF-8");
    } catch (UnsupportedEncodingException impossible) {
      throw new AssertionError(impossible);
    }
  }
}
