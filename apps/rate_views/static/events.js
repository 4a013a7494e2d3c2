// Keeps Gradio's page from losing an event that starts just as another ends.
//
// The replies to all queued events share one stream. The server sends `close_stream` when it has none left, and the
// page opens a stream for a new event only if it believes that none is open. So if the new event is accepted while
// `close_stream` is on its way, nothing reads its reply. The cause is in `open_stream`, in Gradio's
// client/js/src/utils/stream.ts (6.34), which closes without a look at its `unclosed_events`. Here the stream carries
// on instead. Holding one open for good would use up the browser's six connections to the server.
{
  const plainFetch = globalThis.fetch;
  const unended = new Set();
  const endedEarly = new Set(); // An event's end can arrive before its id does.

  const join = async (...request) => {
    const response = await plainFetch(...request);
    const id = response.ok && (await response.clone().json()).event_id;
    if (id && !endedEarly.delete(id)) unended.add(id);
    return response;
  };

  const messagesOf = async function* (response) {
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    let unread = "";
    for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
      const whole = (unread + chunk.value).split("\n\n");
      unread = whole.pop();
      yield* whole;
    }
  };

  const relay = async (response, request, page) => {
    for await (const message of messagesOf(response)) {
      const { msg, event_id: id } = JSON.parse(message.replace("data:", ""));
      if (msg === "process_completed" && !unended.delete(id)) endedEarly.add(id);
      if (msg === "close_stream" && unended.size) return relay(await plainFetch(...request), request, page);
      page.enqueue(`${message}\n\n`);
    }
    page.close();
  };

  const follow = async (...request) => {
    const response = await plainFetch(...request);
    if (!response.ok) return response;
    const messages = new ReadableStream({ start: (page) => relay(response, request, page) });
    return new Response(messages.pipeThrough(new TextEncoderStream()), response);
  };

  globalThis.fetch = (target, options) => {
    const { pathname } = new URL(target.url ?? target, document.baseURI);
    if (pathname.endsWith("/gradio_api/queue/join")) return join(target, options);
    if (pathname.endsWith("/gradio_api/queue/data")) return follow(target, options);
    return plainFetch(target, options);
  };
}
