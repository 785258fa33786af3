<!-- Apicurio's Avro converter, as a Connect plugin, from the release of the lab's registry. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>dev.topicveil.lab</groupId>
  <artifactId>avro-converter</artifactId>
  <version>1</version>
  <packaging>pom</packaging>
  <dependencies>
    <dependency>
      <groupId>io.apicurio</groupId><artifactId>apicurio-registry-utils-converter</artifactId><version>2.3.1.Final</version>
      <!-- It needs a library that Maven Central lacks. -->
      <exclusions>
        <exclusion><groupId>io.apicurio</groupId><artifactId>apicurio-registry-serdes-jsonschema-serde</artifactId></exclusion>
      </exclusions>
    </dependency>
  </dependencies>
</project>
