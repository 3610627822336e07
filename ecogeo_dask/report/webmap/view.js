// The Leaflet map itself: its scale, its controls and its gestures.

const CLOSEST = 40; // CSS pixels across one pixel of the grid

class View {
  // Leaflet zooms by whole steps, at which each dot of a tile is a dot of the screen. To offer any scale all the
  // same, `goTo` changes how many metres a pixel has at zoom 0.
  constructor(stage, frame, embedded) {
    this.frame = frame;
    this.crs = { ...L.CRS.Simple };
    this.element = element("div", { className: "ecomap-view", role: "application" });
    this.element.ariaLabel = "Map. Arrow keys move it, plus and minus zoom, and Enter reads the place in the middle.";
    stage.append(this.element);
    const options = { crs: this.crs, preferCanvas: true, fadeAnimation: false, bounceAtZoomLimits: false, trackResize: false };
    this.map = L.map(this.element, { ...options, renderer: L.canvas({ tolerance: 4 }), wheelPxPerZoomLevel: 120 });
    for (const [name, zIndex] of Object.entries({ base: 150, left: 200, right: 210, points: 450 })) {
      Object.assign(this.map.createPane(name).style, { zIndex, pointerEvents: "none" });
    }
    this.map.attributionControl.setPrefix('<a href="https://leafletjs.com" target="_blank" rel="noreferrer">Leaflet</a>');
    const whole = L.control({ position: "topleft" });
    whole.onAdd = () => button("whole", "Show the whole map", "⌂", () => this.showWhole());
    L.DomEvent.disableClickPropagation(whole.addTo(this.map).getContainer());
    this.showWhole();
    L.control.scale({ imperial: false, maxWidth: 140 }).addTo(this.map); // the shortest bar, half that, holds any label
    this.map.on("dragstart zoomstart keydown", () => (this.isWhole = false));
    // Leaflet focuses the map from a script after a click, so :focus-visible would show the keyboard's cross then too.
    for (const type of ["keyup", "keydown", "pointerdown"]) {
      this.element.addEventListener(type, () => this.element.classList.toggle("ecomap-keyed", type !== "pointerdown"));
    }
    new ResizeObserver(() => this.resized()).observe(this.element);
    if (embedded) this.leaveScrollingToThePage(stage);
  }

  get scale() {
    return this.metres / 2 ** this.map.getZoom();
  }

  get bounds() {
    const seen = this.map.getBounds();
    return [seen.getWest(), seen.getSouth(), seen.getEast(), seen.getNorth()];
  }

  scaleToFit([west, south, east, north]) {
    const [width, height] = [this.element.clientWidth || 600, this.element.clientHeight || 400];
    return 1.06 * Math.max((east - west) / width, (north - south) / height);
  }

  goTo(x, y, scale) {
    const [west, south, east, north] = this.frame.bounds;
    const whole = this.scaleToFit(this.frame.bounds);
    const closest = Math.min(this.frame.pixel / CLOSEST, whole);
    scale = Math.min(Math.max(scale, closest), 4 * whole);
    const zoom = Math.round(Math.log2(whole / scale));
    this.metres = scale * 2 ** zoom;
    this.crs.transformation = L.transformation(1 / this.metres, -west / this.metres, -1 / this.metres, north / this.metres);
    Object.assign(this.map.options, { minZoom: -2, maxZoom: Math.ceil(Math.log2(this.metres / closest)) });
    const centre = toLeaflet(Math.min(Math.max(x, west), east), Math.min(Math.max(y, south), north));
    this.map.setView(centre, zoom, { reset: true });
    this.isWhole = false;
  }

  showWhole() {
    this.goTo(...middle(this.frame.bounds), this.scaleToFit(this.frame.bounds));
    this.isWhole = true;
  }

  // Turning a phone keeps the middle and the scale, unless the whole map was shown.
  resized() {
    const [width, height] = [this.element.clientWidth, this.element.clientHeight];
    if (!width || !height || this.map.getSize().equals([width, height])) return;
    this.map.invalidateSize({ animate: false });
    if (this.isWhole) this.showWhole();
  }

  toScreen(x, y) {
    const { left, top } = this.element.getBoundingClientRect();
    const point = this.map.layerPointToContainerPoint(this.map.project(toLeaflet(x, y)).subtract(this.map.getPixelOrigin()));
    return [left + point.x, top + point.y];
  }

  // Within a page, the wheel and one finger scroll the page. Ctrl with the wheel, or two fingers, work the map.
  leaveScrollingToThePage(stage) {
    const hint = part("div", "hint");
    stage.append(hint);
    const tell = (text) => {
      hint.textContent = text;
      hint.animate({ opacity: [1, 1, 0] }, 1500);
    };
    const wheel = (event) => {
      if (event.ctrlKey || event.metaKey) return;
      event.stopPropagation();
      tell(`Hold ${navigator.platform.startsWith("Mac") ? "⌘" : "Ctrl"} and scroll to zoom`);
    };
    stage.addEventListener("wheel", wheel, { capture: true, passive: true });
    const pressed = ({ pointerType }) => this.map.dragging[pointerType === "mouse" ? "enable" : "disable"]();
    stage.addEventListener("pointerdown", pressed, { capture: true });
    stage.addEventListener("touchmove", ({ touches }) => touches.length === 1 && tell("Use two fingers to move the map"), { passive: true });
  }
}

// A handle that parts two layers, for the mouse, a finger or the arrow keys.
class Swipe {
  share = 0.5;

  constructor(stage, map, changed) {
    this.map = map;
    this.names = [part("span", "side"), part("span", "side")];
    this.handle = element("div", { className: "ecomap-swipe", role: "slider", tabIndex: 0, hidden: true }, ...this.names);
    this.handle.ariaLabel = "Swipe between the two layers";
    stage.append(this.handle);
    const move = (share) => {
      this.share = Math.min(Math.max(share, 0.02), 0.98);
      this.clip();
      changed();
    };
    this.handle.onpointerdown = ({ pointerId }) => this.handle.setPointerCapture(pointerId);
    this.handle.onpointermove = ({ pointerId, clientX }) => {
      const { left, width } = stage.getBoundingClientRect();
      if (this.handle.hasPointerCapture(pointerId)) move((clientX - left) / width);
    };
    this.handle.onkeydown = (event) => {
      const step = { ArrowLeft: -0.05, ArrowRight: 0.05, Home: -1, End: 1 }[event.key];
      if (!step) return;
      event.preventDefault();
      move(this.share + step);
    };
    map.on("move resize viewreset", () => this.clip());
  }

  show(left, right) {
    this.handle.hidden = !right;
    [left, right].forEach((layer, at) => (this.names[at].textContent = layer?.title ?? ""));
    this.clip();
  }

  clip() {
    const size = this.map.getSize();
    const { x, y } = this.map.containerPointToLayerPoint([0, 0]);
    const cut = x + Math.round(size.x * this.share);
    const between = (from, to) => (this.handle.hidden ? "" : `polygon(${from}px ${y}px, ${to}px ${y}px, ${to}px ${y + size.y}px, ${from}px ${y + size.y}px)`);
    this.map.getPane("left").style.clipPath = between(x, cut);
    this.map.getPane("right").style.clipPath = between(cut, x + size.x);
    this.handle.style.left = `${100 * this.share}%`;
    this.handle.ariaValueNow = Math.round(100 * this.share);
  }
}
