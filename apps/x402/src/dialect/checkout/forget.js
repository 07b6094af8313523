// The script of the page that says that a payment was refused. `checkout.js` then does not send it again.
localStorage.removeItem(`farebox_paid ${location.pathname.replace(/\/$/, "")}${location.search}`);
