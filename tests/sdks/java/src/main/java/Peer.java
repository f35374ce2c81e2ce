import static java.nio.charset.StandardCharsets.UTF_8;

import com.sun.net.httpserver.HttpExchange;
import com.sun.net.httpserver.HttpServer;
import io.cloudevents.CloudEvent;
import io.cloudevents.http.HttpMessageFactory;
import io.cloudevents.jackson.JsonFormat;
import io.cloudevents.kafka.CloudEventSerializer;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpRequest.BodyPublishers;
import java.net.http.HttpResponse.BodyHandlers;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringSerializer;

/** Sends and receives events with the CloudEvents SDK for Java. */
public final class Peer {
  private static final JsonFormat JSON = new JsonFormat();

  private Peer() {}

  /** Takes the arguments that tests/sdks/mod.rs describes. */
  public static void main(String[] args) throws Exception {
    var texts = Arrays.stream(args).skip(1);
    var events = texts.map(text -> JSON.deserialize(text.getBytes(UTF_8))).toList();
    if (args[0].equals("receive")) {
      var server = HttpServer.create(new InetSocketAddress("127.0.0.1", 0), 0);
      server.createContext("/", Peer::receive);
      server.start();
      System.out.println("listening on port " + server.getAddress().getPort());
    } else if (args[0].startsWith("http")) {
      post(events, args[0].endsWith("binary"));
    } else {
      produce(events, args[0].endsWith("binary"));
    }
  }

  private static void receive(HttpExchange exchange) throws IOException {
    var body = exchange.getRequestBody().readAllBytes();
    var reader = HttpMessageFactory.createReaderFromMultimap(exchange.getRequestHeaders(), body);
    var text = new String(JSON.serialize(reader.toEvent()), UTF_8);
    System.out.println(exchange.getRequestURI() + " " + text);
    exchange.sendResponseHeaders(204, -1);
    exchange.close();
  }

  private static void post(List<CloudEvent> events, boolean isBinary) throws Exception {
    var client = HttpClient.newHttpClient();
    for (var event : events) {
      var request = HttpRequest.newBuilder(URI.create(System.getenv("URL")));
      request.header("Authorization", "Bearer " + System.getenv("KEY"));
      var writer = HttpMessageFactory.createWriter(request::header, body -> request.POST(
          body == null ? BodyPublishers.noBody() : BodyPublishers.ofByteArray(body)));
      if (isBinary) {
        writer.writeBinary(event);
      } else {
        writer.writeStructured(event, JSON);
      }
      var response = client.send(request.build(), BodyHandlers.ofString());
      if (response.statusCode() != 202) {
        throw new IOException(response.body());
      }
    }
  }

  private static void produce(List<CloudEvent> events, boolean isBinary) throws Exception {
    Map<String, Object> settings = Map.of(
        "bootstrap.servers", System.getenv("BROKERS"),
        "key.serializer", StringSerializer.class,
        "value.serializer", CloudEventSerializer.class,
        CloudEventSerializer.ENCODING_CONFIG, isBinary ? "BINARY" : "STRUCTURED",
        CloudEventSerializer.EVENT_FORMAT_CONFIG, JSON);
    try (var producer = new KafkaProducer<String, CloudEvent>(settings)) {
      for (var event : events) {
        producer.send(new ProducerRecord<>(System.getenv("TOPIC"), event)).get();
      }
    }
  }
}
