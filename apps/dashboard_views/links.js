// Follows a link between the dashboard's pages without loading the whole app again.
function follow(event) {
  const link = event.target.closest?.("a");
  if (!link || event.button || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
  // On a phone, the menu covers the page that it has just opened.
  const inMenu = link.matches('[data-testid="stSidebarNavLink"]');
  if (inMenu) setTimeout(closeMenu);
  // Streamlit's own link to the current page keeps the query, so it would not lead from a verdict to the list.
  const toTop = (inMenu || link.matches('[data-testid="stTopNavLink"]')) && link.href === location.origin + location.pathname;
  if (!toTop && !link.matches(".inner")) return;
  event.preventDefault();
  event.stopPropagation();
  history.pushState({}, "", link.href);
  dispatchEvent(new PopStateEvent("popstate"));
  document.querySelector('[data-testid="stMain"]')?.scrollTo(0, 0);
}

function closeMenu() {
  document.querySelector('[data-collapsed="false"] [data-testid="stSidebarCollapseButton"] button')?.click();
}

export default function () {
  document.addEventListener("click", follow, true);
  return () => document.removeEventListener("click", follow, true);
}
