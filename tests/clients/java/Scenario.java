interface Scenario {
  void run(Request request) throws Exception;
}
