import org.gradle.api.Action;
import org.gradle.api.JavaVersion;
import org.gradle.api.Plugin;
import org.gradle.api.Project;

/** In place of the Android Gradle plugin, which Maven Central lacks: a Java library, and the settings in use. */
public class StandIn implements Plugin<Project> {
  @Override
  public void apply(Project project) {
    project.getPluginManager().apply("java-library");
    project.getExtensions().add("android", new Android());
    project.getExtensions().add("kotlin", new Android());
  }

  public static class Android {
    public String namespace;
    public int compileSdk;
    public int minSdk;
    public int targetSdk;
    public JavaVersion sourceCompatibility;
    public JavaVersion targetCompatibility;

    public void defaultConfig(Action<Android> block) {
      block.execute(this);
    }

    public void compileOptions(Action<Android> block) {
      block.execute(this);
    }

    public void consumerProguardFiles(String name) {}

    public void jvmToolchain(int version) {}
  }
}
