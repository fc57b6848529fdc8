// Checks a log's checkpoints and proofs with the note and tlog packages of Go's checksum database.
package main

import (
	"encoding/json"
	"fmt"
	"os"
	"strconv"
	"strings"

	"golang.org/x/mod/sumdb/note"
	"golang.org/x/mod/sumdb/tlog"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func open(checkpoint, key string) tlog.Tree {
	signed := must(note.Open([]byte(checkpoint), note.VerifierList(must(note.NewVerifier(key)))))
	lines := strings.Split(signed.Text, "\n")
	return tlog.Tree{N: must(strconv.ParseInt(lines[1], 10, 64)), Hash: must(tlog.ParseHash(lines[2]))}
}

func hashes(texts []string) (parsed []tlog.Hash) {
	for _, text := range texts {
		parsed = append(parsed, must(tlog.ParseHash(text)))
	}
	return parsed
}

func main() {
	var given struct {
		Key, Old                   string
		Lines, Proofs, Consistency []string
	}
	must(0, json.NewDecoder(os.Stdin).Decode(&given))
	var tree tlog.Tree
	for place, proof := range given.Proofs {
		head, checkpoint, _ := strings.Cut(strings.TrimPrefix(proof, "c2sp.org/tlog-proof@v1\nindex "), "\n\n")
		lines := strings.Split(head, "\n")
		tree = open(checkpoint, given.Key)
		index, leaf := must(strconv.ParseInt(lines[0], 10, 64)), tlog.RecordHash([]byte(given.Lines[place]))
		must(0, tlog.CheckRecord(hashes(lines[1:]), tree.N, tree.Hash, index, leaf))
	}
	old := open(given.Old, given.Key)
	must(0, tlog.CheckTree(hashes(given.Consistency), tree.N, tree.Hash, old.N, old.Hash))
	fmt.Printf("%d entries are in a tree that extends the one of %d\n", len(given.Proofs), old.N)
}
