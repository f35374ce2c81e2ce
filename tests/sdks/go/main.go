// Sends and receives events with the CloudEvents SDK for Go. ../mod.rs describes the arguments.
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"strings"
	"unicode/utf8"

	"github.com/IBM/sarama"
	"github.com/cloudevents/sdk-go/protocol/kafka_sarama/v2"
	"github.com/cloudevents/sdk-go/v2/binding"
	"github.com/cloudevents/sdk-go/v2/event"
	cehttp "github.com/cloudevents/sdk-go/v2/protocol/http"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func receive(response http.ResponseWriter, request *http.Request) {
	got := must(cehttp.NewEventFromHTTPRequest(request))
	check(got.Validate())
	// Otherwise the SDK would print a binary body as if it were text.
	got.DataBase64 = !utf8.Valid(got.Data())
	fmt.Printf("%s %s\n", request.URL.Path, must(json.Marshal(got)))
	response.WriteHeader(http.StatusNoContent)
}

func post(request *http.Request) {
	request.Header.Set("Authorization", "Bearer "+os.Getenv("KEY"))
	response := must(http.DefaultClient.Do(request))
	defer response.Body.Close()
	if response.StatusCode != http.StatusAccepted {
		log.Fatalf("%s", must(io.ReadAll(response.Body)))
	}
}

func send(mode string, events []event.Event) {
	ctx, url := binding.WithForceBinary(context.Background()), os.Getenv("URL")
	if strings.HasSuffix(mode, "structured") {
		ctx = binding.WithForceStructured(context.Background())
	}
	switch {
	case mode == "http-batch":
		post(must(cehttp.NewHTTPRequestFromEvents(ctx, url, events)))
	case strings.HasPrefix(mode, "http"):
		for _, one := range events {
			post(must(cehttp.NewHTTPRequestFromEvent(ctx, url, one)))
		}
	default:
		sender := must(kafka_sarama.NewSender([]string{os.Getenv("BROKERS")}, sarama.NewConfig(), os.Getenv("TOPIC")))
		for _, one := range events {
			check(sender.Send(ctx, binding.ToMessage(&one)))
		}
		check(sender.Close(ctx))
	}
}

func main() {
	if os.Args[1] == "receive" {
		listener := must(net.Listen("tcp", "127.0.0.1:0"))
		fmt.Println("listening on port", listener.Addr().(*net.TCPAddr).Port)
		log.Fatal(http.Serve(listener, http.HandlerFunc(receive)))
	}
	events := make([]event.Event, len(os.Args[2:]))
	for index, text := range os.Args[2:] {
		check(json.Unmarshal([]byte(text), &events[index]))
	}
	send(os.Args[1], events)
}
