import javax.xml.parsers.DocumentBuilderFactory;

class Feed {
    Document readFeed(InputStream stream) throws Exception {
        DocumentBuilderFactory factory = DocumentBuilderFactory.newInstance();
        factory.setNamespaceAware(true);
        return factory.newDocumentBuilder().parse(stream);
    }
}
