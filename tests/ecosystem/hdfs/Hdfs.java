import java.io.File;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.hdfs.MiniDFSCluster;

/** A NameNode and a DataNode on loopback: {@code Hdfs FOLDER RPC-PORT HTTP-PORT} */
public final class Hdfs {
  private Hdfs() {}

  public static void main(String[] args) throws Exception {
    Configuration settings = new Configuration();
    // Small, so that a file of a few megabytes has several.
    settings.set("dfs.blocksize", "4m");
    new MiniDFSCluster.Builder(settings, new File(args[0]))
        .nameNodePort(Integer.parseInt(args[1]))
        .nameNodeHttpPort(Integer.parseInt(args[2]))
        .build()
        .waitActive();
    System.out.println("HDFS is ready");
    Thread.currentThread().join();
  }
}
