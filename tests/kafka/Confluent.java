import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.sun.net.httpserver.HttpServer;
import io.confluent.connect.avro.AvroConverter;
import io.confluent.connect.protobuf.ProtobufConverter;
import io.confluent.kafka.schemaregistry.CompatibilityLevel;
import io.confluent.kafka.schemaregistry.ParsedSchema;
import io.confluent.kafka.schemaregistry.avro.AvroSchemaProvider;
import io.confluent.kafka.schemaregistry.protobuf.ProtobufSchemaProvider;
import java.net.InetSocketAddress;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Executors;
import org.apache.kafka.connect.json.JsonConverter;
import org.apache.kafka.connect.storage.Converter;

/** Offers Confluent's compatibility checkers and Connect converters to the tests. Prints its port, and serves on loopback. */
public class Confluent {
  static final ObjectMapper JSON = new ObjectMapper();

  interface Handler {
    Object answer(JsonNode question) throws Exception;
  }

  public static void main(String[] arguments) throws Exception {
    var server = HttpServer.create(new InetSocketAddress("127.0.0.1", 0), 0);
    Map<String, Handler> handlers = Map.of("/judge", Confluent::judge, "/read", Confluent::read, "/write", Confluent::write);
    handlers.forEach((path, handler) -> server.createContext(path, exchange -> {
      Object answer;
      try {
        answer = handler.answer(JSON.readTree(exchange.getRequestBody()));
      } catch (Throwable failure) {
        answer = Map.of("failure", causes(failure));
      }
      var body = JSON.writeValueAsBytes(answer);
      exchange.sendResponseHeaders(200, body.length);
      exchange.getResponseBody().write(body);
      exchange.close();
    }));
    // A converter calls a registry, which calls /judge.
    server.setExecutor(Executors.newCachedThreadPool());
    server.start();
    System.out.println(server.getAddress().getPort());
  }

  static String causes(Throwable failure) {
    return failure + (failure.getCause() == null ? "" : ": " + causes(failure.getCause()));
  }

  /** What a registry does with a new schema. */
  static Object judge(JsonNode question) {
    var earlier = new ArrayList<ParsedSchema>();
    question.get("earlier").forEach(text -> earlier.add(parse(question, text)));
    var schema = parse(question, question.get("schema"));
    schema.validate();
    var conflicts = schema.isCompatible(CompatibilityLevel.forName(question.get("level").asText()), earlier);
    return Map.of("canonical", schema.canonicalString(), "conflicts", conflicts);
  }

  static ParsedSchema parse(JsonNode question, JsonNode text) {
    var provider = question.get("schemaType").asText().equals("AVRO") ? new AvroSchemaProvider() : new ProtobufSchemaProvider();
    return provider.parseSchema(text.asText(), List.of(), true).orElseThrow(() -> new IllegalArgumentException(text.asText()));
  }

  /** A message's bytes as Connect's schema and value. */
  static Object read(JsonNode question) throws Exception {
    var topic = question.get("topic").asText();
    var data = converter(question).toConnectData(topic, question.get("bytes").binaryValue());
    return JSON.readTree(jsonConverter().fromConnectData(topic, data.schema(), data.value()));
  }

  /** Connect's schema and value as the bytes that Debezium would send, once it has registered the schema. */
  static Object write(JsonNode question) throws Exception {
    var topic = question.get("topic").asText();
    var data = jsonConverter().toConnectData(topic, JSON.writeValueAsBytes(question.get("data")));
    return converter(question).fromConnectData(topic, data.schema(), data.value());
  }

  static Converter converter(JsonNode question) {
    Converter converter = question.get("format").asText().equals("avro") ? new AvroConverter() : new ProtobufConverter();
    var settings = new HashMap<String, String>();
    question.get("settings").fields().forEachRemaining(entry -> settings.put(entry.getKey(), entry.getValue().asText()));
    converter.configure(settings, question.get("isKey").asBoolean());
    return converter;
  }

  static Converter jsonConverter() {
    var converter = new JsonConverter();
    converter.configure(Map.of("decimal.format", "NUMERIC"), false);
    return converter;
  }
}
