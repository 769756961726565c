package dev.turnkeep.client;

import dev.turnkeep.v1.ToolSpec;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.function.Consumer;

/**
 * A function that the model may call. It is immutable, and may serve many turns.
 *
 * <p>Its arguments are a record, from which the schema comes. A component is required unless it is
 * an {@code Optional}; Jackson's {@code JsonPropertyDescription} describes one, and {@code
 * JsonProperty} renames it.
 *
 * <p>A returned {@code String} or {@code ToolResult} is sent as it is, and anything else as JSON.
 * Whatever is thrown becomes an error result, and the turn goes on. Calls run side by side, each on
 * a thread of its own.
 */
public final class Tool {
  /** A tool's body. */
  @FunctionalInterface
  public interface Body<A> {
    Object run(A arguments) throws Exception;
  }

  /** A tool's body that needs to know its call. */
  @FunctionalInterface
  public interface BodyWithContext<A> {
    Object run(A arguments, ToolContext context) throws Exception;
  }

  private final ToolSpec spec;
  private final Body<ToolContext> body;

  private Tool(ToolSpec spec, Body<ToolContext> body) {
    this.spec = spec;
    this.body = body;
  }

  /** Makes a tool. The description tells the model when and how to use it. */
  public static <A> Tool of(String name, String description, Class<A> arguments, Body<A> body) {
    return of(name, description, arguments, (given, context) -> body.run(given));
  }

  /** Makes a tool that is told its call, its session, and whether it is cancelled. */
  public static <A> Tool of(
      String name, String description, Class<A> arguments, BodyWithContext<A> body) {
    var spec =
        ToolSpec.newBuilder()
            .setName(name)
            .setDescription(description)
            .setInputSchemaJson(Json.schema(arguments));
    return new Tool(
        spec.build(),
        context -> body.run(Json.read(context.call().getArgumentsJson(), arguments), context));
  }

  /** What the server is told. */
  public ToolSpec spec() {
    return spec;
  }

  /** A copy with another spec: with a timeout, say, {@code sequential}, or a schema of your own. */
  public Tool withSpec(Consumer<ToolSpec.Builder> edit) {
    var edited = spec.toBuilder();
    edit.accept(edited);
    return new Tool(edited.build(), body);
  }

  /** A copy whose calls go to the workers of that queue. */
  public Tool onQueue(String queue) {
    return withSpec(fields -> fields.setQueue(queue));
  }

  Object invoke(ToolContext context) throws Exception {
    return body.run(context);
  }

  static Map<String, Tool> byName(List<Tool> tools) {
    var byName = new HashMap<String, Tool>();
    for (Tool tool : tools) {
      if (byName.put(tool.spec.getName(), tool) != null) {
        throw new IllegalArgumentException("two tools are named " + tool.spec.getName());
      }
    }
    return byName;
  }
}
