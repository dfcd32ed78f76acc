/* Go's runtime does not start without ProcessPrng, which Wine 8 lacks. */
#include <windows.h>
#include <ntsecapi.h>

__declspec(dllexport) BOOL WINAPI ProcessPrng(PBYTE data, SIZE_T size)
{
	return size <= MAXDWORD && RtlGenRandom(data, (ULONG)size);
}
