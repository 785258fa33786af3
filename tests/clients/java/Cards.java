import com.fasterxml.jackson.core.JsonProcessingException;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.io.UncheckedIOException;

/** JSON objects with a field "card". */
final class Cards {
  private static final ObjectMapper JSON = new ObjectMapper();

  private Cards() {}

  static String read(String json) {
    try {
      return json == null ? null : JSON.readTree(json).get("card").asText();
    } catch (JsonProcessingException e) {
      throw new UncheckedIOException(e);
    }
  }

  static ObjectNode object(Object card) {
    return JSON.createObjectNode().put("card", card == null ? null : card.toString());
  }
}
