/** The zone that the viewer's browser is set to. */
export const viewerZone: string = Intl.DateTimeFormat().resolvedOptions().timeZone;
