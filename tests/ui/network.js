// Loaded before the page. It counts the page's requests, and holds back their answers.
window.network = { parts: [], open: 0, lastAt: 0, delays: [] };
{
  const realFetch = window.fetch;
  window.fetch = async (url, options) => {
    if (!String(url).includes("component_server")) return realFetch(url, options);
    const { part } = JSON.parse(options.body).data;
    const delay = part === "findings" ? 0 : (network.delays.shift() ?? 0);
    network.parts.push(part);
    network.open++;
    try {
      const response = await realFetch(url, options);
      await new Promise((resolve) => setTimeout(resolve, delay));
      return response;
    } finally {
      network.open--;
      network.lastAt = performance.now();
    }
  };
}
