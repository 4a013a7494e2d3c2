// Follows a link between the dashboard's pages without loading the whole app again.
function follow(event) {
  const link = event.target.closest?.("a.inner");
  if (!link || event.button || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
  event.preventDefault();
  history.pushState({}, "", link.href);
  dispatchEvent(new PopStateEvent("popstate"));
}

export default function () {
  document.addEventListener("click", follow);
  return () => document.removeEventListener("click", follow);
}
