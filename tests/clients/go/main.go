// Answers the requests that ../java/Runner.java describes, with franz-go.
package main

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

type request map[string]string

var scenarios = map[string]func(context.Context, request) error{
	"Produce":  produce,
	"Consume":  consume,
	"Transact": transact,
}

var codecs = map[string]kgo.CompressionCodec{
	"none":   kgo.NoCompression(),
	"gzip":   kgo.GzipCompression(),
	"snappy": kgo.SnappyCompression(),
	"lz4":    kgo.Lz4Compression(),
	"zstd":   kgo.ZstdCompression(),
}

func main() {
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		words := strings.Split(lines.Text(), "\t")
		pairs := request{}
		for _, word := range words[1:] {
			name, value, _ := strings.Cut(word, "=")
			pairs[name] = value
		}
		ctx, cancel := context.WithTimeout(context.Background(), 3*time.Minute)
		if err := scenarios[words[0]](ctx, pairs); err != nil {
			fmt.Println("failed", err)
		} else {
			fmt.Println("ok")
		}
		cancel()
	}
}

func (r request) client(options ...kgo.Opt) (*kgo.Client, error) {
	options = append(options, kgo.SeedBrokers(r["bootstrap.servers"]), kgo.DefaultProduceTopic(r["topic"]))
	if name, set := r["compression.type"]; set {
		options = append(options, kgo.ProducerBatchCompression(codecs[name]))
	}
	if size, err := strconv.ParseInt(r["batch.size"], 10, 32); err == nil {
		options = append(options, kgo.ProducerBatchMaxBytes(int32(size)))
	}
	switch r["acks"] {
	case "0":
		options = append(options, kgo.RequiredAcks(kgo.NoAck()), kgo.DisableIdempotentWrite())
	case "1":
		options = append(options, kgo.RequiredAcks(kgo.LeaderAck()), kgo.DisableIdempotentWrite())
	}
	if r["isolation.level"] == "read_committed" {
		options = append(options, kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	}
	return kgo.NewClient(options...)
}

func (r request) records() ([]*kgo.Record, error) {
	text, err := os.ReadFile(r["file"])
	var records []*kgo.Record
	for _, line := range strings.Split(strings.TrimSpace(string(text)), "\n") {
		records = append(records, kgo.StringRecord(line))
	}
	return records, err
}

func produce(ctx context.Context, r request) error {
	records, err := r.records()
	if err != nil {
		return err
	}
	client, err := r.client()
	if err != nil {
		return err
	}
	defer client.Close()
	return client.ProduceSync(ctx, records...).FirstErr()
}

func transact(ctx context.Context, r request) error {
	records, err := r.records()
	if err != nil {
		return err
	}
	size, err := strconv.Atoi(r["count"])
	if err != nil {
		return err
	}
	client, err := r.client(kgo.TransactionalID(r["transactional.id"]))
	if err != nil {
		return err
	}
	defer client.Close()
	ending := kgo.TryCommit
	for chunk := range slices.Chunk(records, size) {
		if err := client.BeginTransaction(); err != nil {
			return err
		}
		if err := client.ProduceSync(ctx, chunk...).FirstErr(); err != nil {
			return err
		}
		if err := client.EndTransaction(ctx, ending); err != nil {
			return err
		}
		ending = !ending
	}
	return nil
}

func consume(ctx context.Context, r request) error {
	left, err := strconv.Atoi(r["count"])
	if err != nil {
		return err
	}
	client, err := r.client(kgo.ConsumerGroup(r["group.id"]), kgo.ConsumeTopics(r["topic"]),
		kgo.FetchMaxWait(50*time.Millisecond))
	if err != nil {
		return err
	}
	defer client.Close()
	for left > 0 {
		fetches := client.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			return err
		}
		for _, record := range fetches.Records() {
			fmt.Printf("> %s\n", record.Value)
			left--
		}
	}
	return client.CommitUncommittedOffsets(ctx)
}
