import dev.turnkeep.client.Tool;
import dev.turnkeep.client.TurnkeepClient;
import java.util.Map;

/** Streams an answer that uses a tool. Start {@code turnkeep serve} first. */
public class Example {
  record Lookup(String item) {}

  public static void main(String[] arguments) {
    var stock =
        Tool.of(
            "stock",
            "How many of an item the shop has.",
            Lookup.class,
            lookup -> Map.of("kettle", 3).getOrDefault(lookup.item(), 0));
    var address = System.getenv().getOrDefault("TURNKEEP_SERVER", TurnkeepClient.DEFAULT_ADDRESS);
    try (var client = TurnkeepClient.builder(address).build();
        var turn = client.turn("How many of the item 'kettle' are left?").tools(stock).stream()) {
      for (var piece : turn.textWithDiscards()) {
        System.out.print(piece.discard() > 0 ? "\n[starting again]\n" : piece.text());
      }
      System.out.println();
    }
  }
}
