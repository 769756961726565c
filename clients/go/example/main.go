// Streams an answer that uses a tool. Start `turnkeep serve`, then run: go run ./example
package main

import (
	"context"
	"fmt"
	"log"
	"os"

	turnkeep "turnkeep.example/go"
)

type lookup struct {
	Item string `json:"item" jsonschema:"The item's name."`
}

func main() {
	client, err := turnkeep.NewClient(os.Getenv("TURNKEEP_SERVER"))
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()

	stock := turnkeep.NewTool("stock", "How many of an item the shop has.",
		func(ctx context.Context, in lookup) (int, error) {
			return map[string]int{"kettle": 3}[in.Item], nil
		})
	turn := client.Stream(context.Background(), "How many of the item 'kettle' are left?", turnkeep.WithTools(stock))
	for piece, err := range turn.TextWithDiscards() {
		if err != nil {
			log.Fatal(err)
		}
		if piece.Discard > 0 {
			fmt.Println("\n[starting again]")
		}
		fmt.Print(piece.Text)
	}
	fmt.Println()
}
