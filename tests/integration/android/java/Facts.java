package ortpolicy;

/** Takes NAME=VALUE for the stand-in Build, then prints the facts that the other arguments name. */
final class Facts {
  public static void main(String[] arguments) {
    for (String argument : arguments) {
      String[] pair = argument.split("=", 2);
      if (pair.length == 2) {
        System.setProperty(pair[0], pair[1]);
      } else {
        System.out.println(new AndroidDevice().fact(argument));
      }
    }
  }
}
