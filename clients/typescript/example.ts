// Streams an answer that uses a tool. Start `turnkeep serve` first.
import { Client, tool } from "turnkeep-client";
import { z } from "zod";

const stock = tool({
  name: "stock",
  description: "How many of an item the shop has.",
  input: z.object({ item: z.string() }),
  run: ({ item }) => (item === "kettle" ? 3 : 0),
});

const client = new Client(process.env.TURNKEEP_SERVER ?? "127.0.0.1:50051");
try {
  const turn = client.stream("How many of the item 'kettle' are left?", { tools: [stock] });
  const onDiscard = () => console.log("\n[starting again]");
  for await (const text of turn.text({ onDiscard })) process.stdout.write(text);
  console.log();
} finally {
  await client.close();
}
