import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;
import java.net.URI;
import java.net.URLDecoder;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardOpenOption;
import java.security.GeneralSecurityException;
import java.security.MessageDigest;
import java.time.OffsetDateTime;
import java.time.format.DateTimeFormatter;
import java.util.Base64;
import java.util.HexFormat;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;
import java.util.stream.Collectors;
import javax.crypto.Mac;
import javax.crypto.spec.SecretKeySpec;
import javax.security.auth.callback.Callback;
import javax.security.auth.callback.UnsupportedCallbackException;
import org.apache.kafka.common.security.oauthbearer.OAuthBearerExtensionsValidatorCallback;
import org.apache.kafka.common.security.oauthbearer.OAuthBearerValidatorCallback;
import org.apache.kafka.common.security.oauthbearer.internals.secured.BasicOAuthBearerToken;
import org.apache.kafka.common.security.oauthbearer.internals.unsecured.OAuthBearerUnsecuredValidatorCallbackHandler;

/**
 * Kafka's validator of unsigned tokens, which also stands in for two services. As Confluent Cloud,
 * it wants extensions from the subject "pooled". As Amazon MSK, it takes signed URLs, where the
 * secret of each key is "s3cret/" and its ID, and adds them to the file that {@code signed.urls} names.
 */
public final class Validator extends OAuthBearerUnsecuredValidatorCallbackHandler {
  private static final Map<String, String> EXTENSIONS =
      Map.of("logicalCluster", "lkc-1", "identityPoolId", "pool-1,pool-2");
  private static final String HOST = "kafka.eu-west-1.amazonaws.com";

  @Override
  public void handle(Callback[] callbacks) throws UnsupportedCallbackException {
    for (Callback callback : callbacks) {
      if (callback instanceof OAuthBearerExtensionsValidatorCallback extensions) {
        checkExtensions(extensions);
      } else if (callback instanceof OAuthBearerValidatorCallback token
          && !token.tokenValue().contains(".")) {
        try {
          checkSignedUrl(token);
        } catch (GeneralSecurityException | IOException | RuntimeException error) {
          token.error("invalid_token", null, null);
        }
      } else {
        super.handle(new Callback[] {callback});
      }
    }
  }

  private static void checkExtensions(OAuthBearerExtensionsValidatorCallback callback) {
    if (callback.token().principalName().equals("pooled")) {
      EXTENSIONS.forEach(
          (name, value) -> {
            if (value.equals(callback.inputExtensions().map().get(name))) {
              callback.valid(name);
            } else {
              callback.error(name, "missing or wrong");
            }
          });
    }
  }

  private static void checkSignedUrl(OAuthBearerValidatorCallback callback)
      throws GeneralSecurityException, IOException {
    URI url = URI.create(new String(Base64.getUrlDecoder().decode(callback.tokenValue()), UTF_8));
    Map<String, String> query = new TreeMap<>();
    for (String pair : url.getRawQuery().split("&")) {
      query.put(pair.split("=")[0], pair.split("=")[1]);
    }
    String signature = query.remove("X-Amz-Signature");
    query.remove("User-Agent");
    String[] credential = URLDecoder.decode(query.get("X-Amz-Credential"), UTF_8).split("/");
    String id = credential[0];
    String time = query.get("X-Amz-Date");
    List<String> scope = List.of(time.substring(0, 8), "eu-west-1", "kafka-cluster", "aws4_request");
    String sorted = query.entrySet().stream().map(Object::toString).collect(Collectors.joining("&"));
    String request = String.join("\n", "GET", "/", sorted, "host:" + HOST, "", "host", sha256(""));
    byte[] key = ("AWS4s3cret/" + id).getBytes(UTF_8);
    for (String part : scope) {
      key = sign(key, part);
    }
    String text = String.join("\n", "AWS4-HMAC-SHA256", time, String.join("/", scope), sha256(request));
    if (!HexFormat.of().formatHex(sign(key, text)).equals(signature)) {
      throw new GeneralSecurityException("wrong signature");
    }
    Path log = Path.of(System.getProperty("signed.urls"));
    Files.writeString(log, url + "\n", StandardOpenOption.CREATE, StandardOpenOption.APPEND);
    DateTimeFormatter format = DateTimeFormatter.ofPattern("yyyyMMdd'T'HHmmssX");
    long start = OffsetDateTime.parse(time, format).toEpochSecond() * 1000;
    long end = start + Long.parseLong(query.get("X-Amz-Expires")) * 1000;
    // Temporary keys of one role are one principal.
    callback.token(new BasicOAuthBearerToken(callback.tokenValue(), Set.of(), end, "iam", start));
  }

  private static byte[] sign(byte[] key, String text) throws GeneralSecurityException {
    Mac mac = Mac.getInstance("HmacSHA256");
    mac.init(new SecretKeySpec(key, "HmacSHA256"));
    return mac.doFinal(text.getBytes(UTF_8));
  }

  private static String sha256(String text) throws GeneralSecurityException {
    return HexFormat.of().formatHex(MessageDigest.getInstance("SHA-256").digest(text.getBytes(UTF_8)));
  }
}
