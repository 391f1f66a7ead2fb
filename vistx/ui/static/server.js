// Every request goes through `ask`, which gives {value}, or {error} in words, and never throws.

const MOST_BYTES = +find("#page").dataset.maxBytes;
const VISITOR = randomName();

async function ask(part, request) {
  if (new Blob([JSON.stringify(request)]).size > MOST_BYTES - 200) {
    return { error: `This is over the limit of ${MOST_BYTES.toLocaleString("en")} bytes for a request` };
  }
  return (await server.ask({ part, visitor: VISITOR, ...request }).catch(() => null)) ?? { error: await whyUnanswered() };
}

// Gradio gives any failure as nothing.
async function whyUnanswered() {
  const response = await fetch("gradio_api/login_check").catch(() => null);
  if (response?.status === 401) return "Your login has ended. Reload the page to log in; your work is kept";
  return response?.ok ? "The server did not answer this request" : "The server cannot be reached";
}
